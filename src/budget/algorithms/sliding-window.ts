import { type Algorithm, NO_USAGE, saturate, type Timing, type Usage } from "./algorithm.js";

// Each slot keeps its count and its latest admission, and lapses one window after that admission.
// `amount` and `time` are the newest slot. `older` holds the rest as time, count pairs, oldest first.

function sameSlot(timing: Timing, a: number, b: number): boolean {
  return Math.floor(a / timing.slotMs) === Math.floor(b / timing.slotMs);
}

/** The time, count pairs of the slots whose latest admission is after `cutoff`. */
function slotsAfter({ amount, time, older }: Usage, cutoff: number): number[] {
  if (amount === 0 || time <= cutoff) return [];
  let first = 0;
  while (first < older.length && older[first]! <= cutoff) first += 2;
  const slots = new Array<number>(older.length - first + 2);
  for (let i = first; i < older.length; i++) slots[i - first] = older[i]!;
  slots[slots.length - 2] = time;
  slots[slots.length - 1] = amount;
  return slots;
}

function usageOf(slots: readonly number[]): Usage {
  if (slots.length === 0) return NO_USAGE;
  return { amount: slots.at(-1)!, time: slots.at(-2)!, rate: 0, older: slots.slice(0, -2) };
}

export const slidingWindow: Algorithm = {
  used({ amount, time, older }, timing, now): number {
    const cutoff = now - timing.windowMs;
    if (time <= cutoff) return 0;
    let total = amount;
    for (let i = older.length - 2; i >= 0 && older[i]! > cutoff; i -= 2) total += older[i + 1]!;
    return total;
  },

  waitFor({ amount, time, older }, timing, target, now): number {
    // Keep the newest slots that fit in the target, and wait for the next one to lapse.
    let kept = amount;
    let lapsing = time;
    for (let i = older.length - 2; i >= 0 && kept <= target; i -= 2) {
      lapsing = older[i]!;
      kept += older[i + 1]!;
    }
    return lapsing + timing.windowMs - now;
  },

  charge(usage, timing, { cost, at }): Usage {
    const { amount, time, older } = usage;
    if (amount === 0) return { amount: cost, time: at, rate: 0, older: NO_USAGE.older };
    if (at <= time || sameSlot(timing, time, at))
      return { amount: saturate(amount + cost), time: Math.max(time, at), rate: 0, older };
    return { amount: cost, time: at, rate: 0, older: slotsAfter(usage, at - timing.windowMs) };
  },

  refund(usage, timing, units, charge): Usage {
    const slots = slotsAfter(usage, -Infinity);
    const i = slots.findIndex((time, index) => index % 2 === 0 && sameSlot(timing, time, charge.at));
    if (i < 0) return usage;
    return usageOf(slots[i + 1]! > units ? slots.with(i + 1, slots[i + 1]! - units) : slots.toSpliced(i, 2));
  },

  expiresAt: (usage, timing) => usage.time + timing.windowMs,

  estimate(earlier, timing, { used, fallsTo, waitMs, limit, at }): Usage {
    // Units that we had not seen count as new, so they lapse no sooner than they really do.
    const unseen = used - slidingWindow.used(earlier, timing, at);
    const usage = unseen > 0 ? slidingWindow.charge(earlier, timing, { cost: unseen, limit, at }) : earlier;
    const oldest = Math.min(at, at + waitMs - timing.windowMs);
    const isOneSlot = usage.time <= oldest || (usage.older.length === 0 && sameSlot(timing, usage.time, oldest));
    if (isOneSlot) return { amount: used, time: oldest, rate: 0, older: NO_USAGE.older };
    const slots = slotsAfter(usage, oldest);
    const newer: number[] = [];
    let kept = 0;
    for (let i = slots.length - 2; i >= 0 && kept < fallsTo && !sameSlot(timing, slots[i]!, oldest); i -= 2) {
      const count = Math.min(slots[i + 1]!, fallsTo - kept);
      newer.push(count, slots[i]!);
      kept += count;
    }
    newer.push(used - kept, oldest);
    return usageOf(newer.reverse());
  },
};
