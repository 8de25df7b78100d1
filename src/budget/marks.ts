import type { Claim } from "./claim.js";
import { type State, usedOf, waitFor } from "./state.js";

// A caller who waits and has been passed over marks the budget. Smaller costs must then leave room for it, so that no
// stream of them keeps it out. The Lua twin is in stores/redis/lua/take.lua.

/** A caller who has gone holds nobody up for longer. */
export const MARK_MS = 2000;
export const MARK_RENEWAL_MS = MARK_MS / 2;

/** How long a claim must wait to leave room for a larger one. */
export function waitBehindMark(state: State, { rule, cost, capacity }: Claim, now: number): number {
  const { wanted } = state;
  if (!wanted || cost === 0 || cost >= wanted.cost) return 0;
  const target = capacity - cost - wanted.cost;
  if (target < 0) return wanted.until - now;
  return usedOf(state, rule, now) > target ? Math.min(wanted.until - now, waitFor(state, rule, target, now)) : 0;
}

/** The largest cost keeps the mark. */
export function marked(state: State, { cost, capacity }: Claim, now: number): State {
  if (cost <= 1 || cost > capacity || cost < (state.wanted?.cost ?? 0)) return state;
  return { ...state, wanted: { cost, until: now + MARK_MS } };
}

export function unmarkedBy(state: State, { cost }: Claim): State {
  return state.wanted && cost >= state.wanted.cost ? { ...state, wanted: undefined } : state;
}
