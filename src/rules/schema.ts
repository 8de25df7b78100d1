import * as z from "zod";
import { ALGORITHM_NAMES, PERIODS } from "../algorithms/algorithm.js";
import { quote } from "../text.js";
import type { Config, OverrideConfig, RuleConfig } from "./config.js";
import { isMap, type Report, show, suggest } from "./problems.js";

/** A setting's form. What it means is checked where it is read. */
export interface Setting<T = unknown> {
  readonly type: z.ZodType<T>;
  /** Completes "Expected …". */
  readonly expected: string;
  readonly about: string;
}

function setting<T>(type: z.ZodType<T>, expected: string, about: string): Setting<T> {
  return { type, expected, about };
}

function choice<const T extends string>(names: readonly T[], about: string): Setting<T> {
  return setting(z.enum(names), `one of ${names.join(", ")}`, about);
}

function whole(min: number, max: number | undefined, about: string): Setting<number> {
  const type = z.int().min(min);
  return max === undefined
    ? setting(type, `a whole number from ${min}`, about)
    : setting(type.max(max), `a whole number from ${min} to ${max}`, about);
}

function oneOrMore<T>(type: z.ZodType<T>): z.ZodType<T | T[]> {
  return z.union([type, z.array(type)]);
}

const flag = (about: string): Setting<boolean> => setting(z.boolean(), "true or false", about);
export const durationType = z.string();
const duration = (about: string): Setting<string> =>
  setting(durationType, "a duration with its unit, such as 500ms, 10s or 15m", about);

/** Matchers are read by hand, which finds all their faults where a union would name the first. */
export const matcherType: z.ZodType = z.unknown();
const matcher = (about: string): Setting => setting(matcherType, "a matcher", about);

const status = z.union([z.int().min(200).max(599), z.string().regex(/^[2-5](xx|XX|\d\d)$/)]);

export const OVERRIDE_SETTINGS = {
  match: matcher("The requests that this override is for."),
  limit: setting(
    z.union([z.int().min(0), z.literal("unlimited")]),
    'a whole number from 0, or "unlimited"',
    "The limit for those requests.",
  ),
  burst: whole(1, undefined, "The bucket's size for those requests."),
  cost: whole(0, undefined, "The cost of those requests."),
  until: setting(
    z.union([z.iso.datetime({ offset: true }), z.date()]),
    "a date and time with its zone, such as 2027-01-15T00:00:00Z or 2027-01-15T00:00:00+08:00",
    "When this override ends.",
  ),
} satisfies Record<keyof OverrideConfig, Setting>;

export const RULE_SETTINGS = {
  match: matcher("The requests that this rule applies to. Default: all."),
  except: matcher("Requests that this rule leaves alone."),
  manual: flag("The rule is only applied by name."),
  key: setting(
    oneOrMore(z.string()),
    "an attribute such as ip, or a list such as [ip, path]",
    "The attributes that share a budget. Default: ip.",
  ),
  algorithm: choice(ALGORITHM_NAMES, "Default: sliding-window."),
  limit: whole(0, undefined, "How much one key may spend. 0 denies everything."),
  window: duration("The span that the limit is for, such as 10s or 15 minutes."),
  slots: whole(1, 1000, "How finely a sliding window is cut. Default: 10."),
  burst: whole(1, undefined, "The size of a token bucket. Default: the limit in force."),
  period: choice(PERIODS, "When a calendar quota resets. Weeks start on Monday."),
  timeZone: setting(z.string(), "a time zone such as Asia/Shanghai", "The zone of a calendar quota. Default: UTC."),
  abandonAfter: duration(
    "How long a concurrency slot outlives a client that hung up, if the app never answers. Default: 5m.",
  ),
  cost: whole(0, undefined, "What one request spends. Default: 1."),
  count: choice(["requests", "failures"], "With failures, only failed requests keep their charge."),
  failureStatus: setting(
    oneOrMore(status),
    "a status such as 401, a class such as 4xx, or a list of them",
    "The statuses that are failures. Default: 4xx.",
  ),
  clearOnSuccess: flag("A 2xx that is no failure empties the key's count."),
  lockout: duration("How long a key is shut out once it passes the limit."),
  overrides: setting(z.array(z.unknown()), "a list of overrides", "Other limits or costs for some requests."),
  mode: choice(["enforce", "shadow"], "A shadow rule reports what it would deny, and denies nothing."),
  onStoreError: choice(["local", "allow", "deny"], "What happens while Redis is away. Default: local."),
  message: setting(z.string().min(1).max(1000), "text of up to 1,000 characters", "Replaces the text in the 429 body."),
} satisfies Record<keyof RuleConfig, Setting>;

export const TOP_LEVEL_SETTINGS = {
  rules: setting(z.custom<Record<string, unknown>>(isMap), "a map of rule names to rules", "The rules, by name."),
  exempt: matcher("Requests that no rule applies to."),
  trustedProxies: setting(
    z.union([z.int().min(0).max(32), oneOrMore(z.string())]),
    "your proxies' addresses or ranges, the words loopback, private or unix, or a hop count",
    "The proxies whose word on a client's address is believed.",
  ),
  clientIpHeader: setting(
    z.string().regex(/^[\w-]+$/),
    "a header name such as CF-Connecting-IP",
    "Where a trusted proxy names the client. Default: X-Forwarded-For.",
  ),
  ipv6Prefix: whole(1, 128, "IPv6 addresses that share this many bits are one client. Default: 56."),
  language: choice(["zh", "en"], "Fixes the language of the 429. Default: by Accept-Language."),
  headers: choice(["standard", "legacy", "both", "none"], "Which rate-limit headers responses carry."),
} satisfies Record<keyof Config, Setting>;

export type SettingsOf<Shape> = { [Name in keyof Shape]?: Shape[Name] extends Setting<infer T> ? T : never };

/** What other libraries call our settings. */
const OTHER_NAMES = new Map(
  Object.entries({
    limit: ["max", "points", "requests", "rate", "quota"],
    window: ["windowMs", "timeWindow", "duration", "ttl", "interval", "per"],
    key: ["keyGenerator", "getTracker", "by"],
    match: ["path", "route", "url", "method"],
    except: ["skip", "skipIf", "allowList", "exempt"],
    exempt: ["skip", "allowList", "whitelist", "exclude", "except"],
    lockout: ["blockDuration", "ban", "block"],
    count: ["skipSuccessfulRequests"],
    trustedProxies: ["trustProxy", "proxies"],
    ipv6Prefix: ["ipv6Subnet"],
    headers: ["standardHeaders", "legacyHeaders"],
    onStoreError: ["passOnStoreError", "skipOnError"],
  }),
);

function adviceFor(wrong: string, names: readonly string[]): string {
  const ours = names.find((name) => OTHER_NAMES.get(name)?.includes(wrong));
  if (ours) return `Did you mean "${ours}"?`;
  if (wrong === "store") return "A store is an option of the limiter: createLimiter({ rules }, { store }).";
  if (Object.hasOwn(TOP_LEVEL_SETTINGS, wrong)) return 'It belongs at the top level, beside "rules".';
  if (Object.hasOwn(RULE_SETTINGS, wrong)) return 'It belongs in a rule, under "rules" and the rule\'s name.';
  return suggest(wrong, names);
}

/** A name, time or whole number as people type it: in any case, with stray spaces, or in quotes. */
function tidied(value: unknown): unknown {
  if (typeof value !== "string") return value;
  const text = value.trim();
  if (/^\d{4}-\d\d-\d\d[T ]/i.test(text))
    return text
      .toUpperCase()
      .replace(" ", "T")
      .replace(/ ?([+-]\d\d):?(\d\d)$/, "$1:$2");
  return /^\d+$/.test(text) ? Number(text) : text.toLowerCase();
}

/** Reports every unknown or ill-formed setting, and returns the rest. */
export function readSettings<Shape extends Record<string, Setting>>(
  shape: Shape,
  map: Record<string, unknown>,
  report: Report,
): SettingsOf<Shape> {
  const settings: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(map)) {
    const known = Object.hasOwn(shape, name) ? shape[name] : undefined;
    if (!known) {
      report(`${quote(name)} is not a setting here. ${adviceFor(name, Object.keys(shape))}`, name);
    } else if (value !== undefined) {
      const fits = [value, tidied(value)].filter((form) => known.type.safeParse(form).success);
      if (fits.length > 0) settings[name] = fits[0];
      else report(`Expected ${known.expected}, but found ${show(value)}.`, name);
    }
  }
  return settings as SettingsOf<Shape>;
}

/** True if the setting is absent, and no wrong name that was already reported stands for it. */
export function isMissing(map: Record<string, unknown>, name: string): boolean {
  const meant = (written: string): boolean =>
    !Object.hasOwn(RULE_SETTINGS, written) && adviceFor(written, [name]).startsWith("Did you mean");
  return map[name] === undefined && !Object.keys(map).some((written) => written !== name && meant(written));
}
