import { uncounted, type Verdict } from "../../budget/claim.js";
import { LEASE_WAIT_MS } from "../../budget/leases.js";
import { isLeased } from "../../budget/state.js";
import type { RuleClaim } from "../claims.js";
import { deadlineOf, type Waiter } from "./waiter.js";

const SHORTEST_DAY_MS = 23 * 3_600_000;

/** Work that ends on another instance is noticed by asking, at first this soon and then less often. */
const FIRST_POLL_MS = 50;
const LONGEST_POLL_MS = 1000;
/** So is a reset. */
const LOCKOUT_RECHECK_MS = 5000;
const COUNT_RECHECK_MS = 60_000;

/** What is known of a budget that the first caller in its queue is short of. */
export interface Shortage {
  readonly verdict: Verdict;
  /** The cost of that caller. */
  readonly cost: number;
  readonly seenAt: number;
  /** When it will fit, unless a settle brings that forward. */
  readonly readyAt: number;
  /** Work in flight may end at any moment, so nobody's turn is known. */
  readonly isUncertain: boolean;
}

export function shortageIn({ rule, cost }: RuleClaim, verdict: Verdict, waitMs: number, now: number): Shortage {
  const isUncertain = waitMs !== Infinity && (verdict.liftable || (isLeased(rule) && verdict.lockedForMs === 0));
  return { verdict, cost, seenAt: now, readyAt: now + waitMs, isUncertain };
}

/** How soon to ask a shared store again, since another instance tells this one nothing. */
export function recheckMs({ isUncertain, verdict }: Shortage, polls: number): number {
  if (isUncertain) return Math.min(FIRST_POLL_MS * 2 ** polls, LONGEST_POLL_MS);
  return verdict.lockedForMs > 0 ? LOCKOUT_RECHECK_MS : COUNT_RECHECK_MS;
}

/** The least time from the first caller's turn until `units` have gone in all. */
function timeToServe({ rule, limit, capacity }: RuleClaim, units: number, { verdict, cost }: Shortage): number {
  if (isLeased(rule) || capacity === 0) return 0;
  if (rule.algorithm === "token-bucket") {
    // During a lockout the bucket fills.
    const atOnce = verdict.lockedForMs > 0 ? capacity : Math.min(cost, capacity);
    return Math.ceil((Math.max(0, units - atOnce) * rule.windowMs) / limit);
  }
  // A lockout may end just before a running window does.
  const isRunning = rule.algorithm === "calendar" || (rule.algorithm === "fixed-window" && verdict.used > 0);
  const windowsAtOnce = verdict.lockedForMs > 0 && isRunning ? 2 : 1;
  const furtherWindows = Math.max(0, Math.ceil(units / capacity) - windowsAtOnce);
  return furtherWindows * (rule.algorithm === "calendar" ? SHORTEST_DAY_MS : rule.windowMs);
}

/** The earliest turn of a claim that has `unitsAhead` before it. */
function earliestTurn(claim: RuleClaim, unitsAhead: number, shortage: Shortage): number {
  if (claim.cost > claim.capacity) return Infinity;
  return shortage.readyAt + timeToServe(claim, unitsAhead + claim.cost, shortage);
}

/** Whether the claim's turn may come within the time that its caller will wait. */
export function mayWait(waiter: Waiter, claim: RuleClaim, unitsAhead: number, shortage: Shortage): boolean {
  const deadline = deadlineOf(waiter, [claim]);
  const turn = earliestTurn(claim, unitsAhead, shortage);
  return turn !== Infinity && (shortage.isUncertain ? deadline > shortage.seenAt : turn <= deadline);
}

/** `mayWait` for the caller whose own shortages these are. */
export function mayWaitOut(waiter: Waiter, shortages: ReadonlyMap<RuleClaim, Shortage>): boolean {
  return [...shortages].every(([claim, shortage]) => mayWait(waiter, claim, 0, shortage));
}

/** The denial of a caller who never came to ask the store. */
export function denialFor(claim: RuleClaim, unitsAhead: number, shortage: Shortage | undefined, now: number): Verdict {
  const waitMs = shortage ? earliestTurn(claim, unitsAhead, shortage) - now : 0;
  const retryAfterMs = waitMs > 0 ? waitMs : LEASE_WAIT_MS;
  const resetMs = Math.max(0, (shortage?.readyAt ?? now) - now);
  return { ...(shortage?.verdict ?? uncounted(0)), retryAfterMs, resetMs, startsLockout: false, receipt: 0 };
}
