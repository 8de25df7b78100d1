import { type Algorithm, emptyUsage } from "../../algorithms/algorithm.js";
import type { Claim, Settlement, Verdict } from "../contract.js";
import { clearUsage, type State } from "./state.js";

// What claims and settlements do to one key's state. The Lua twin is stores/redis/lua/budget.lua.

export type Terms = Omit<Claim, "key">;

let lastGeneration = 0;

function lockLeft(state: State, claim: Terms, now: number): number {
  return claim.rule.lockoutMs > 0 && state.lockedUntil > now ? state.lockedUntil - now : 0;
}

function usedNow(algorithm: Algorithm, state: State, claim: Terms, now: number): number {
  const used = state.amount > 0 ? algorithm.used(state, claim.rule, now) : 0;
  if (used > 0) return used;
  clearUsage(state);
  if (state.lockedUntil <= now) state.lockedUntil = 0;
  return 0;
}

/** The time until the claim fits: 0 if it does, `Infinity` if it never can. */
export function waitToFit(algorithm: Algorithm, state: State, claim: Terms, now: number): number {
  const used = usedNow(algorithm, state, claim, now);
  const target = claim.capacity - claim.cost;
  if (target < 0 || claim.capacity === 0) return Infinity;
  const wait = used > target ? algorithm.waitFor(state, claim.rule, target, now) : 0;
  return Math.max(wait, lockLeft(state, claim, now));
}

export function charge(algorithm: Algorithm, state: State, claim: Terms, cost: number, now: number): void {
  if (state.amount === 0) state.generation = lastGeneration = (lastGeneration % 0x3fffffff) + 1;
  if (state.lockedUntil <= now) state.lockedUntil = 0;
  state.capacity = claim.capacity;
  algorithm.charge(state, claim.rule, cost, claim.limit, now);
}

/**
 * Starts a lockout, and returns its length or 0. A key that has not been charged since its last
 * lockout gets no other: a retry that comes a little early must not make the advice it had untrue.
 */
export function lock(state: State, claim: Terms, wait: number, now: number): number {
  if (claim.rule.lockoutMs === 0 || state.lockedUntil > 0) return 0;
  const length = Math.max(claim.rule.lockoutMs, wait === Infinity ? 0 : wait);
  state.lockedUntil = now + length;
  return length;
}

/** Fills in what is left of the budget, and when more arrives. */
export function describe(algorithm: Algorithm, state: State, claim: Terms, verdict: Verdict): void {
  const now = verdict.at;
  const used = state.amount > 0 ? algorithm.used(state, claim.rule, now) : 0;
  const locked = lockLeft(state, claim, now);
  const counted = Math.min(used, claim.capacity);
  const wait = counted > 0 ? algorithm.waitFor(state, claim.rule, counted - 1, now) : 0;
  verdict.remaining = locked > 0 ? 0 : claim.capacity - counted;
  verdict.resetMs = locked > 0 && used < claim.capacity ? locked : Math.max(wait, locked);
}

function countFailure(algorithm: Algorithm, state: State, { claim, verdict, cost }: Settlement, now: number): number {
  const failures = (state.failures ??= emptyUsage());
  algorithm.charge(failures, claim.rule, cost, claim.limit, verdict.at);
  if (algorithm.used(failures, claim.rule, now) + claim.cost <= claim.capacity) return 0;
  return lock(state, claim, waitToFit(algorithm, state, claim, now), now);
}

/** Returns the length of the lockout that this started, or 0. */
export function settle(algorithm: Algorithm, state: State, settlement: Settlement, now: number): number {
  const { claim, verdict, effect } = settlement;
  const cost = claim.rule.algorithm === "concurrency" ? 0 : settlement.cost;
  const stillCounts = usedNow(algorithm, state, claim, now) > 0 && state.generation === verdict.receipt;
  if (effect === "clear") {
    clearUsage(state);
  } else if (cost > claim.cost) {
    charge(algorithm, state, claim, cost - claim.cost, now);
  } else if (cost < claim.cost && stillCounts) {
    algorithm.refund(state, claim.rule, claim.cost - cost, { cost: claim.cost, limit: claim.limit, at: verdict.at });
  }
  const failed = effect === "fail" && cost > 0 && stillCounts && claim.rule.lockoutMs > 0;
  return failed ? countFailure(algorithm, state, settlement, now) : 0;
}
