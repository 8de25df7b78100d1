import type { Range } from "./address.js";

/** The proxies whose word on a client's address is believed. */
export interface Trust {
  /** This many proxies are trusted whatever their address. */
  readonly hops: number;
  readonly ranges: readonly Range[];
  readonly unix: boolean;
}

/** A range this wide holds clients as well as proxies. */
export function trustsEveryone(trust: Trust): boolean {
  return trust.ranges.some((range) => range.bits <= 3);
}
