import {
  blankVerdict,
  type Claim,
  type Clock,
  isGranted,
  markUncharged,
  type StoredRule,
  type StoreHost,
  type Verdict,
} from "../contract.js";
import { emptyState } from "../memory/state.js";
import { DEFAULT_MAX_KEYS, MemoryStore } from "../memory/store.js";
import { Tables } from "../memory/tables.js";
import type { RedisVerdict } from "./batch.js";

/** When a client that got a 503 should try again: about when the next probe goes. */
const UNAVAILABLE_WAIT_MS = 1000;

function plainVerdict(claim: Claim, fallback: Verdict["fallback"], retryAfterMs: number): Verdict {
  return { ...blankVerdict(), retryAfterMs, remaining: retryAfterMs > 0 ? 0 : claim.capacity, fallback };
}

/** Decides while Redis is away, as each rule's `onStoreError` says. */
export class Fallback {
  readonly local = new MemoryStore(DEFAULT_MAX_KEYS);
  /** The clients that Redis last called spent or locked out, each as a fixed window that ends with its wait. */
  private readonly spent = new Tables(DEFAULT_MAX_KEYS, () => undefined);
  private readonly state = emptyState();

  keepOnly(hosts: ReadonlySet<StoreHost>): void {
    this.spent.keepOnly([...hosts].flatMap((host) => host.rules()));
  }

  /** Notes what Redis said of a claim. */
  observe(claim: Claim, { retryAfterMs, remaining, resetMs, lockedForMs, liftable }: RedisVerdict, clock: Clock): void {
    if (retryAfterMs === Infinity) return;
    const isSpent = remaining < Math.max(1, claim.cost);
    if (!isSpent && !this.spent.find(claim.rule)?.size) return;
    this.update(claim.rule, claim.key, clock, (now) => {
      this.state.amount = isSpent ? claim.capacity - remaining : 0;
      this.state.capacity = claim.capacity;
      this.state.time = now + (retryAfterMs || resetMs);
      const locked = retryAfterMs > 0 && claim.rule.lockoutMs > 0 && !liftable;
      this.state.lockedUntil = locked || lockedForMs > 0 ? this.state.time : 0;
    });
  }

  /** Notes a refund, which Redis may not be there to answer. */
  observeRefund(claim: Claim, units: number, clock: Clock): void {
    if (!this.spent.find(claim.rule)?.size) return;
    this.update(claim.rule, claim.key, clock, () => {
      this.state.amount = Math.max(0, this.state.amount - units);
    });
  }

  /** Returns whether anything was known of the key here. */
  reset(rule: StoredRule, key: string, clock: Clock): boolean {
    let known = this.local.reset(rule, key, clock);
    this.update(rule, key, clock, (now) => {
      known ||= this.state.lockedUntil > now || (this.state.amount > 0 && this.state.time > now);
      this.state.amount = this.state.lockedUntil = 0;
    });
    return known;
  }

  take(claims: readonly Claim[], clock: Clock, trial: boolean): Verdict[] {
    const refuses = ({ rule }: Claim): boolean => rule.onStoreError === "deny" && !rule.shadow;
    if (claims.some(refuses)) {
      return claims.map((claim) =>
        refuses(claim) ? plainVerdict(claim, "deny", UNAVAILABLE_WAIT_MS) : plainVerdict(claim, "allow", 0),
      );
    }

    const verdicts = claims.map((claim) =>
      claim.rule.onStoreError === "local"
        ? plainVerdict(claim, "local", this.knownWait(claim, clock))
        : plainVerdict(claim, "allow", 0),
    );
    const denied = !isGranted(claims, verdicts);
    const counted = claims.filter((claim) => claim.rule.onStoreError === "local");
    const local = this.local.take(counted, clock, trial || denied);
    return claims.map((claim, i) => {
      const known = verdicts[i]!;
      const verdict = claim.rule.onStoreError === "local" ? local.shift()! : known;
      if (known.retryAfterMs > verdict.retryAfterMs) return { ...known, resetMs: known.retryAfterMs };
      if (denied) markUncharged(claim, verdict);
      return { ...verdict, lockedForMs: denied ? 0 : verdict.lockedForMs, fallback: known.fallback };
    });
  }

  private knownWait(claim: Claim, clock: Clock): number {
    const table = this.spent.find(claim.rule);
    if (!table || claim.rule.shadow) return 0;
    table.load(claim.key, this.state);
    const { amount, time, lockedUntil } = this.state;
    const until = Math.max(
      amount > 0 && amount + claim.cost > claim.capacity ? time : 0,
      claim.rule.lockoutMs > 0 ? lockedUntil : 0,
    );
    return Math.max(0, until - clock.now());
  }

  private update(rule: StoredRule, key: string, clock: Clock, change: (now: number) => void): void {
    const table = this.spent.find(rule) ?? this.spent.open({ ...rule, algorithm: "fixed-window" }, clock);
    const now = clock.now();
    table.load(key, this.state);
    change(now);
    table.save(this.state, now);
  }
}
