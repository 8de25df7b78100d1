import { type Algorithm, NO_USAGE, saturate, type Timing, type Usage } from "./algorithm.js";

function count(amount: number, lapsesAt: number): Usage {
  return { amount, time: lapsesAt, rate: 0, older: NO_USAGE.older };
}

/** A count that lapses all at once. `amount` is the count and `time` is when it lapses. */
export function countUntil(endOf: (timing: Timing, opened: number) => number): Algorithm {
  return {
    used: (usage, _timing, now) => (now < usage.time ? usage.amount : 0),
    waitFor: (usage, _timing, _target, now) => usage.time - now,
    charge: (usage, timing, { cost, at }) =>
      count(saturate(usage.amount + cost), usage.amount > 0 ? usage.time : endOf(timing, at)),
    refund: (usage, _timing, units) => count(Math.max(0, usage.amount - units), usage.time),
    expiresAt: (usage) => usage.time,
    estimate: (_earlier, _timing, { used, waitMs, at }) => count(used, at + waitMs),
  };
}

export const fixedWindow: Algorithm = countUntil((timing, opened) => opened + timing.windowMs);
