import { detach } from "../../text.js";
import { type Claim, MAX_KEPT_KEY_LENGTH, type Verdict } from "../contract.js";
import { type RedisVerdict, sameTerms } from "./batch.js";

const MAX_AGE_MS = 1000;
const MAX_ENTRIES = 10_000;

interface Denial {
  readonly claims: readonly Claim[];
  readonly verdicts: readonly Verdict[];
  readonly receivedAt: number;
  readonly validUntil: number;
}

/** Repeats a denial without asking Redis, so that a flood from one client costs it a call a second. */
export class RecentDenials {
  /** Changes when denials are dropped, so that one which was in flight then is not kept. */
  epoch = 0;
  private readonly byFirstKey = new Map<string, Denial>();
  private latestExpiry = 0;

  repeat(claims: readonly Claim[], now: number): Verdict[] | undefined {
    if (this.byFirstKey.size === 0) return undefined;
    if (now >= this.latestExpiry) this.byFirstKey.clear();
    const denial = this.byFirstKey.get(claims[0]!.key);
    if (!denial || now >= denial.validUntil || denial.claims.length !== claims.length) return undefined;
    for (let i = 0; i < claims.length; i++) {
      if (!sameTerms(claims[i]!, denial.claims[i]!) || (i > 0 && claims[i]!.key !== denial.claims[i]!.key))
        return undefined;
    }
    const age = Math.floor(now - denial.receivedAt);
    return denial.verdicts.map(({ retryAfterMs, remaining, resetMs, at }) => ({
      retryAfterMs: Math.max(0, retryAfterMs - age),
      remaining,
      resetMs: Math.max(0, resetMs - age),
      lockedForMs: 0,
      receipt: 0,
      at: at + age,
      fallback: undefined,
    }));
  }

  /** Takes the verdicts of a denied request. Its waits are counted from `sentAt`, so it is never repeated past one. */
  remember(claims: readonly Claim[], verdicts: readonly RedisVerdict[], sentAt: number): void {
    if (
      verdicts.some((verdict) => verdict.liftable === true || verdict.fallback) ||
      claims.some((claim) => claim.key.length > MAX_KEPT_KEY_LENGTH)
    )
      return;
    // The server's clock is read in whole milliseconds, so a wait may end up to one early.
    const validUntil =
      sentAt - 1 + Math.min(MAX_AGE_MS, ...verdicts.map((verdict) => verdict.retryAfterMs || Infinity));
    if (this.byFirstKey.size >= MAX_ENTRIES) this.byFirstKey.clear();
    const kept = claims.map((claim) => ({ ...claim, key: detach(claim.key) }));
    this.byFirstKey.set(kept[0]!.key, { claims: kept, verdicts, receivedAt: performance.now(), validUntil });
    this.latestExpiry = Math.max(this.latestExpiry, validUntil);
  }

  dropAll(): void {
    this.byFirstKey.clear();
    this.epoch++;
  }
}
