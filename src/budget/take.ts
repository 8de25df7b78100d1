import type { Claim } from "./claim.js";
import { joined, LEASE_MS, withLease } from "./leases.js";
import { locked } from "./lockouts.js";
import { marked, unmarkedBy, waitBehindMark } from "./marks.js";
import { type Moment, type Take, timeFor } from "./operation.js";
import { withOddCharge } from "./spellings.js";
import { charged, isLeased, lockAfterCharge, type State } from "./state.js";
import { type Outcome, verdictOn, waitToFit } from "./verdict.js";

// The Lua twin is stores/redis/lua/take.lua.

function admit(before: State, claim: Claim, holder: Take["holder"], moment: Moment): Outcome {
  const { rule, cost } = claim;
  const now = timeFor(rule, moment);
  if (isLeased(rule)) {
    const until = moment.isShared ? now + LEASE_MS : Infinity;
    const lease = joined(before.leases, { receipt: moment.receipt, holder, cost, until });
    const state = { ...before, leases: withLease(before.leases, lease), lockedUntil: lockAfterCharge(before, now) };
    return { state, verdict: verdictOn(state, claim, now, { receipt: lease.receipt }) };
  }
  const after = withOddCharge(charged(before, claim, cost, now, moment.receipt), claim, now);
  const state = claim.held ? { ...after, unsettled: after.unsettled + 1 } : after;
  return { state, verdict: verdictOn(state, claim, now, { receipt: state.receipt }) };
}

/** `waitMs` is the claim's own. If that is 0, only another caller's mark is in the way. */
function deny(before: State, claim: Claim, waitMs: number, { mode, marks }: Take, now: number): Outcome {
  // A lockout by hand is not the key's own doing, so it starts none of the rule's.
  const isAtFault = (before.pausedUntil > 0 ? waitToFit({ ...before, pausedUntil: 0 }, claim, now) : waitMs) > 0;
  const mayLock = mode !== "charge-only" && !claim.rule.countsFailures && isAtFault;
  const after = mayLock ? locked(before, claim.rule, waitMs, now) : before;
  const state = marks && waitMs > 0 ? marked(after, claim, now) : after;
  const events = { waitMs: Math.max(waitMs, waitBehindMark(before, claim, now)), startsLockout: after !== before };
  return { state: state === before ? undefined : state, verdict: verdictOn(state, claim, now, events) };
}

function fits(state: State, claim: Claim, now: number): boolean {
  return waitToFit(state, claim, now) === 0 && waitBehindMark(state, claim, now) === 0;
}

function uncharged(state: State, claim: Claim, operation: Take, now: number): Outcome {
  if (fits(state, claim, now)) return { state: undefined, verdict: verdictOn(state, claim, now, {}) };
  return deny(state, claim, waitToFit(state, claim, now), operation, now);
}

/** Charges every claim, or none if any but a shadow one does not fit. */
export function take(operation: Take, states: readonly State[], moment: Moment): Outcome[] {
  const { claims, mode, holder } = operation;
  let charges = mode !== "lock-only";
  for (let i = 0; charges && i < claims.length; i++) {
    const claim = claims[i]!;
    charges = claim.rule.shadow || fits(states[i]!, claim, timeFor(claim.rule, moment));
  }
  const outcomes = new Array<Outcome>(claims.length);
  for (let i = 0; i < claims.length; i++) {
    const state = states[i]!;
    const claim = claims[i]!;
    const now = timeFor(claim.rule, moment);
    const isCharged = charges && claim.cost > 0 && (!claim.rule.shadow || fits(state, claim, now));
    const outcome = isCharged
      ? admit(unmarkedBy(state, claim), claim, holder, moment)
      : uncharged(state, claim, operation, now);
    outcomes[i] = mode === "trial" ? { state: undefined, verdict: outcome.verdict } : outcome;
  }
  return outcomes;
}
