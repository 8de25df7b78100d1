import { type Algorithm, saturate, type Timing, type Usage } from "./algorithm.js";

// Each slot keeps its count and its latest admission, and lapses one window after that admission.
// `amount` and `time` are the newest slot. `older` holds the rest as time, count pairs, oldest first.

function sameSlot(timing: Timing, a: number, b: number): boolean {
  return Math.floor(a / timing.slotMs) === Math.floor(b / timing.slotMs);
}

/** Makes the newest slot an older one, and drops those that have lapsed. In place, as a steady client does this on every request. */
function closeSlot(usage: Usage, cutoff: number): void {
  const { older, time, amount } = usage;
  usage.amount = 0;
  if (!older || time <= cutoff) {
    usage.older = time > cutoff ? [time, amount] : undefined;
    return;
  }
  let first = 0;
  while (first < older.length && older[first]! <= cutoff) first += 2;
  const kept = older.length - first;
  for (let i = 0; first > 0 && i < kept; i++) older[i] = older[first + i]!;
  older[kept] = time;
  older[kept + 1] = amount;
  if (older.length > kept + 2) older.length = kept + 2;
}

export const slidingWindow: Algorithm = {
  used({ amount, time, older }, timing, now): number {
    const cutoff = now - timing.windowMs;
    if (time <= cutoff) return 0;
    if (!older) return amount;
    let total = amount;
    for (let i = older.length - 2; i >= 0 && older[i]! > cutoff; i -= 2) total += older[i + 1]!;
    return total;
  },

  waitFor({ amount, time, older }, timing, target, now): number {
    // Keep the newest slots that fit in the target, and wait for the next one to lapse.
    let kept = amount;
    let lapsing = time;
    for (let i = (older?.length ?? 0) - 2; i >= 0 && kept <= target; i -= 2) {
      lapsing = older![i]!;
      kept += older![i + 1]!;
    }
    return lapsing + timing.windowMs - now;
  },

  charge(usage, timing, cost, _limit, now): void {
    if (usage.amount > 0 && now > usage.time && !sameSlot(timing, usage.time, now))
      closeSlot(usage, now - timing.windowMs);
    usage.time = usage.amount > 0 ? Math.max(usage.time, now) : now;
    usage.amount = saturate(usage.amount + cost);
  },

  refund(usage, timing, units, charge): void {
    const slots = [...(usage.older ?? []), usage.time, usage.amount];
    const at = slots.findIndex((time, i) => i % 2 === 0 && sameSlot(timing, time, charge.at));
    if (at < 0) return;
    if (slots[at + 1]! > units) slots[at + 1]! -= units;
    else slots.splice(at, 2);
    usage.amount = slots.pop() ?? 0;
    usage.time = slots.pop() ?? 0;
    usage.older = slots.length > 0 ? slots : undefined;
  },

  expiresAt: (usage, timing) => usage.time + timing.windowMs,
};
