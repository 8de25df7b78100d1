import Negotiator from "negotiator";
import type { Decision } from "../limiter/decision.js";
import type { RuleSet } from "../rules/rule.js";
import type { Unreadable } from "../rules/subject.js";
import { type HeaderList, toSeconds } from "./headers.js";
import type { Incoming } from "./incoming.js";

/** The response to send in the app's place. */
export interface Refusal {
  readonly status: number;
  readonly body: string;
  /** Only those that go beside the rate-limit headers. */
  readonly headers: HeaderList;
}

export const JSON_TYPE = "application/json; charset=utf-8";

export type Language = "zh" | "en";

const TEXTS = {
  denied: { en: "Too many requests. Please try again later.", zh: "请求过于频繁,请稍后再试" },
  unavailable: { en: "The service is unavailable. Please try again later.", zh: "服务暂时不可用,请稍后再试" },
  ambiguous: { en: "The request must give one plain value for {}.", zh: "请求中的 {} 必须是单个值" },
  unparsed: { en: "The request body is in a form that cannot be read for {}.", zh: "无法从这种格式的请求体中读取 {}" },
  oversized: { en: "The request body is too large to be read for {}.", zh: "请求体过大,无法读取 {}" },
  target: { en: "The request target is too long and irregular.", zh: "请求路径过长且不规范" },
  address: { en: "The client's address is unknown.", zh: "无法确定客户端地址" },
};

const UNREADABLE_STATUS = { ambiguous: 400, unparsed: 415, oversized: 413, target: 414, address: 400 };

export function languageOf(request: Incoming, { language }: RuleSet): Language {
  if (language) return language;
  const accepted = request.header("accept-language") ?? "";
  if (!/zh/i.test(accepted)) return "en";
  return new Negotiator({ headers: { "accept-language": accepted.slice(0, 512) } }).language(["en", "zh"]) === "zh"
    ? "zh"
    : "en";
}

export function refusal(
  status: number,
  message: string,
  details: { rule?: string | null; retryAfter?: number | undefined } = {},
): Refusal {
  const headers: HeaderList = details.retryAfter === undefined ? [] : [["Retry-After", String(details.retryAfter)]];
  headers.push(["Cache-Control", "no-store"]);
  return { status, headers, body: JSON.stringify({ code: status, message, ...details }) };
}

/** A 429, or a 503 where the store is away and a rule says `onStoreError: deny`. */
export function denial(
  decision: Decision,
  unavailable: boolean,
  message: string | undefined,
  language: Language,
): Refusal {
  const retryAfter = decision.retryAfterMs === Infinity ? undefined : toSeconds(decision.retryAfterMs);
  const details = { rule: decision.rule, retryAfter };
  return unavailable
    ? refusal(503, TEXTS.unavailable[language], details)
    : refusal(429, message ?? TEXTS.denied[language], details);
}

export function unreadable({ reason, attribute }: Unreadable, language: Language): Refusal {
  return refusal(
    UNREADABLE_STATUS[reason],
    TEXTS[reason][language].replace("{}", () => attribute),
  );
}
