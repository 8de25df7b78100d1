import { type Algorithm, saturate, type Timing } from "./algorithm.js";

/** A count that lapses all at once. `amount` is the count and `time` is when it lapses. */
export function countUntil(endOf: (timing: Timing, opened: number) => number): Algorithm {
  return {
    used: (usage, _timing, now) => (now < usage.time ? usage.amount : 0),
    waitFor: (usage, _timing, _target, now) => usage.time - now,
    charge(usage, timing, cost, _limit, now): void {
      if (usage.amount === 0) usage.time = endOf(timing, now);
      usage.amount = saturate(usage.amount + cost);
    },
    refund(usage, _timing, units): void {
      usage.amount = Math.max(0, usage.amount - units);
    },
    expiresAt: (usage) => usage.time,
  };
}

export const fixedWindow: Algorithm = countUntil((timing, opened) => opened + timing.windowMs);
