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

/** Charges every claim, or none if any but a shadow one does not fit. */
export function take(operation: Take, states: readonly State[], moment: Moment): Outcome[] {
  const { claims, mode, holder } = operation;
  const waits = claims.map((claim, i) => waitToFit(states[i]!, claim, timeFor(claim.rule, moment)));
  const fits = claims.map(
    (claim, i) => waits[i] === 0 && waitBehindMark(states[i]!, claim, timeFor(claim.rule, moment)) === 0,
  );
  const charges = mode !== "lock-only" && claims.every(({ rule }, i) => fits[i]! || rule.shadow);
  const outcomes = claims.map((claim, i): Outcome => {
    const now = timeFor(claim.rule, moment);
    if (!fits[i]) return deny(states[i]!, claim, waits[i]!, operation, now);
    if (charges && claim.cost > 0) return admit(unmarkedBy(states[i]!, claim), claim, holder, moment);
    return { state: undefined, verdict: verdictOn(states[i]!, claim, now, {}) };
  });
  return mode === "trial" ? outcomes.map(({ verdict }) => ({ state: undefined, verdict })) : outcomes;
}
