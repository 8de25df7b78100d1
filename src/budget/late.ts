import type { StoredRule } from "./claim.js";
import { LEASE_MS, withLease } from "./leases.js";
import { type Backfill, type Moment, type Renew, timeFor } from "./operation.js";
import { charged, type State } from "./state.js";
import { type Outcome, verdictOn } from "./verdict.js";

// What an instance tells a shared store afterwards. A reset that came in between wins.
// The Lua twin is stores/redis/lua/late.lua.

/** A lease that a restart or a long stall lost is put back. */
export function renew({ claim, receipt, mode }: Renew, before: State, { now }: Moment): Outcome {
  const found = before.leases.find((lease) => lease.receipt === receipt);
  if (!found && mode !== "add" && before.resetAt > 0)
    return { state: undefined, verdict: verdictOn(before, claim, now, {}) };
  const cost = found && mode === "extend" ? found.cost : claim.cost;
  const lease = { receipt, holder: found?.holder, cost, until: now + LEASE_MS };
  const state = { ...before, leases: withLease(before.leases, lease) };
  return { state, verdict: verdictOn(state, claim, now, { receipt }) };
}

/** When to date a charge so that it lasts `lastsMs`. A calendar and a bucket work that out for themselves. */
function chargeTime({ algorithm, windowMs }: StoredRule, lastsMs: number, now: number): number {
  return algorithm === "fixed-window" || algorithm === "sliding-window" ? now + lastsMs - windowMs : now;
}

export function backfill({ claim, ageMs, lastsMs }: Backfill, before: State, moment: Moment): Outcome {
  const now = timeFor(claim.rule, moment);
  if (before.resetAt > now - ageMs) return { state: undefined, verdict: verdictOn(before, claim, now, {}) };
  const state = charged(before, claim, claim.cost, chargeTime(claim.rule, lastsMs, now), moment.receipt);
  return { state, verdict: verdictOn(state, claim, now, { receipt: state.receipt }) };
}
