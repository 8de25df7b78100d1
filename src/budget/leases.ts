// A concurrency rule counts work in flight. The Lua twin is stores/redis/lua/leases.lua.

/** On a shared store, a dead holder's lease is free after this long. */
export const LEASE_MS = 12_000;
/** Nobody knows when running work will end, so the advice is always this. */
export const LEASE_WAIT_MS = 1000;

/** All of one holder's work on a budget, so that a state grows with instances and not with work. */
export interface Lease {
  readonly receipt: number;
  /** Unset in memory, where there is one holder, and for a lease that was put back, which no take joins. */
  readonly holder: string | undefined;
  readonly cost: number;
  readonly until: number;
}

export function totalOf(leases: readonly Lease[]): number {
  return leases.reduce((total, { cost }) => total + cost, 0);
}

/** Adds a lease, or replaces the one with its receipt. One that costs nothing is dropped. */
export function withLease(leases: readonly Lease[], lease: Lease): readonly Lease[] {
  const others = leases.filter(({ receipt }) => receipt !== lease.receipt);
  return lease.cost > 0 ? [...others, lease] : others;
}

/** The holder's lease with `added` in it, which is `added` itself if there is none. */
export function joined(leases: readonly Lease[], added: Lease): Lease {
  const own = leases.find(({ holder }) => holder === added.holder);
  return own ? { ...added, receipt: own.receipt, cost: own.cost + added.cost } : added;
}

export function released(leases: readonly Lease[], receipt: number, cost: number): readonly Lease[] {
  const lease = leases.find((each) => each.receipt === receipt);
  return lease ? withLease(leases, { ...lease, cost: lease.cost - cost }) : leases;
}
