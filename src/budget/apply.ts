import { backfill, renew } from "./late.js";
import { lockLeft } from "./lockouts.js";
import { budgetsOf, type Lock, type Look, type Moment, type Operation, timeFor } from "./operation.js";
import { settle } from "./settle.js";
import { advance, EMPTY, type State } from "./state.js";
import { take } from "./take.js";
import { type Outcome, verdictOn } from "./verdict.js";

function look({ kind, budget: { rule }, ageMs }: Look, before: State, moment: Moment): Outcome {
  const now = timeFor(rule, moment);
  return {
    state: kind === "reset" ? { ...EMPTY, resetAt: ageMs === undefined ? 0 : now - ageMs } : undefined,
    verdict: verdictOn(before, { rule, capacity: Infinity }, now, {}),
  };
}

function lock({ budget: { rule }, durationMs }: Lock, before: State, moment: Moment): Outcome {
  const now = timeFor(rule, moment);
  const state = { ...before, pausedUntil: Math.max(before.pausedUntil, now + durationMs) };
  const startsLockout = durationMs > lockLeft(before, rule, now);
  return { state, verdict: verdictOn(state, { rule, capacity: Infinity }, now, { startsLockout }) };
}

/** What an operation makes of its budgets, given their stored states in the order of `budgetsOf`. */
export function apply(operation: Operation, stored: readonly State[], moment: Moment): Outcome[] {
  const budgets = budgetsOf(operation);
  const states = new Array<State>(budgets.length);
  for (let i = 0; i < budgets.length; i++) {
    const { rule } = budgets[i]!;
    states[i] = advance(stored[i]!, rule, timeFor(rule, moment));
  }
  switch (operation.kind) {
    case "take":
      return take(operation, states, moment);
    case "settle":
      return [settle(operation, states[0]!, moment)];
    case "renew":
      return [renew(operation, states[0]!, moment)];
    case "backfill":
      return [backfill(operation, states[0]!, moment)];
    case "lock":
      return [lock(operation, states[0]!, moment)];
    case "read":
    case "reset":
      return [look(operation, states[0]!, moment)];
  }
}
