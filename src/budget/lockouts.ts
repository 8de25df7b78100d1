import type { StoredRule } from "./claim.js";
import type { State } from "./state.js";

/** Lockouts start over this long after the last one ended. */
export const STRIKES_MS = 86_400_000;

/** A rule's own lockout binds only while the rule still has one. */
export function lockLeft(state: State, rule: StoredRule, now: number): number {
  return Math.max(0, state.pausedUntil - now, rule.lockoutMs > 0 ? state.lockedUntil - now : 0);
}

/**
 * Starts a lockout that lasts at least `waitMs`, or gives the same state. A key that has not been charged since
 * its last lockout gets no other: a retry that comes a little early must not make the advice it had untrue.
 */
export function locked(state: State, rule: StoredRule, waitMs: number, now: number): State {
  if (rule.lockoutMs === 0 || state.lockedUntil > 0) return state;
  const earlier = state.strikes?.count ?? 0;
  const lengthMs = rule.laterLockoutsMs[Math.min(earlier, rule.laterLockoutsMs.length) - 1] ?? rule.lockoutMs;
  const lockedUntil = now + Math.max(lengthMs, waitMs === Infinity ? 0 : waitMs);
  const strikes = rule.laterLockoutsMs.length > 0 ? { count: earlier + 1, until: lockedUntil + STRIKES_MS } : undefined;
  return { ...state, lockedUntil, strikes };
}
