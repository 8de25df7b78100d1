import { type Algorithm, emptyUsage, type Timing, type Usage } from "../../algorithms/algorithm.js";

/** All that is known of one key under one rule. */
export interface State extends Usage {
  /** The capacity at the last charge, by which eviction tells a spent key. */
  capacity: number;
  /** New each time an empty usage is charged, so that a refund never reaches a later window. */
  generation: number;
  /** Stays set after it has passed, until the next charge. */
  lockedUntil: number;
  /** The settled failures within the usage. */
  failures: Usage | undefined;
  hashLow: number;
  hashHigh: number;
}

export function emptyState(): State {
  const { amount, time, rate, older } = emptyUsage();
  return {
    amount,
    time,
    rate,
    older,
    capacity: 0,
    generation: 0,
    lockedUntil: 0,
    failures: undefined,
    hashLow: 0,
    hashHigh: 0,
  };
}

/** Empties the count, and leaves a lockout standing. */
export function clearUsage(state: State): void {
  state.amount = 0;
  state.older = undefined;
  state.failures = undefined;
}

export function expiryOf(state: State, algorithm: Algorithm, timing: Timing): number {
  return Math.max(state.lockedUntil, state.amount > 0 ? algorithm.expiresAt(state, timing) : 0);
}
