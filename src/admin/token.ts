import { hash, timingSafeEqual } from "node:crypto";
import { TidegateError } from "../errors.js";
import { toSeconds } from "../http/response/headers.js";
import { type Refusal, refusal } from "../http/response/refusal.js";
import { createLimiter } from "../limiter/create-limiter.js";
import { memoryStore } from "../stores/memory/store.js";

const WRONG_GUESSES_PER_MINUTE = 20;

export function requireToken(given = process.env.TIDEGATE_ADMIN_TOKEN): string {
  const token = given?.trim() ?? "";
  if (/^[!-~]+$/.test(token)) return token;
  throw new TidegateError(
    "TG_NO_TOKEN",
    "The admin API needs a token, in ASCII with no spaces. Set TIDEGATE_ADMIN_TOKEN, for instance to the output of: openssl rand -hex 24",
  );
}

const digestOf = (text: string): Buffer => hash("sha256", text, "buffer");

function unauthorised(message: string): Refusal {
  const { headers, ...rest } = refusal(401, message);
  return { ...rest, headers: [...headers, ["WWW-Authenticate", 'Bearer realm="tidegate"']] };
}

/** Checks bearer tokens in constant time, and limits wrong guesses. */
export class TokenCheck {
  private readonly expected: Buffer;
  private readonly guesses = createLimiter(
    { rules: { guesses: { limit: WRONG_GUESSES_PER_MINUTE, window: "1m" } } },
    { store: memoryStore() },
  );

  constructor(token: string) {
    this.expected = digestOf(token);
  }

  /** Gives the refusal, if any. A request with no token is no guess: any web page can cause those, and could lock the operator out. */
  refuse(authorization: string | undefined, client: string): Refusal | undefined {
    const given = /^Bearer +(\S+)$/i.exec(authorization ?? "")?.[1];
    if (given === undefined) return unauthorised("Send the admin token, as Authorization: Bearer TOKEN.");
    const isRight = timingSafeEqual(digestOf(given), this.expected);
    const { allowed, remaining, resetMs } = this.guesses.consumeSync("guesses", client, { cost: isRight ? 0 : 1 });
    if (!allowed || (isRight && remaining === 0))
      return refusal(429, "Too many wrong tokens from this address.", { retryAfter: toSeconds(resetMs) });
    return isRight ? undefined : unauthorised("The admin token is wrong.");
  }
}
