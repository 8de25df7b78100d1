import { deepStrictEqual as equal, ok } from "node:assert";
import { periodEnd } from "../../budget/algorithms/calendar.js";
import { type Check, HOUR_MS } from "./trial.js";

// What tells the algorithms apart. Waits are worked out from the store's own times, so a busy machine changes nothing.

const SHORT_WINDOW_MS = 500;
const PAUSE_MS = 20;

const everyWindow = (["fixed-window", "sliding-window", "token-bucket"] as const).flatMap((algorithm): Check[] => [
  [
    `${algorithm}: budget returns as advised, and a late refund adds none`,
    async (trial) => {
      const claim = trial.claim(algorithm, 1, { windowMs: SHORT_WINDOW_MS });
      const first = await trial.take(claim);
      equal(first.resetMs, SHORT_WINDOW_MS);
      await trial.wait(first.resetMs);
      const [next, settled] = await Promise.all([trial.take(claim), trial.settle(claim, first, 0)]);
      equal([next.retryAfterMs, settled.used], [0, 1]);
    },
  ],
  [
    `${algorithm}: a cost above the reservation is charged in full`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      await trial.settle(claim, await trial.take(claim), 8);
      equal(await trial.used(claim), 8);
    },
  ],
]);

export const timingChecks: Check[] = [
  ...everyWindow,
  [
    "fixed-window: all of it lapses a window after the first admission",
    async (trial) => {
      const claim = trial.claim("fixed-window", 2);
      const first = await trial.take(claim);
      await trial.wait(PAUSE_MS);
      await trial.take(claim);
      const denied = await trial.take({ ...claim, cost: 2 });
      ok(denied.at > first.at, "The store's time stands still.");
      equal(denied.at + denied.retryAfterMs, first.at + HOUR_MS);
    },
  ],
  [
    "sliding-window: each slot lapses a window after its own latest admission",
    async (trial) => {
      const claim = trial.claim("sliding-window", 2, { slotMs: PAUSE_MS / 2 });
      const first = await trial.take(claim);
      await trial.wait(PAUSE_MS);
      const second = await trial.take(claim);
      const denials = [await trial.take(claim), await trial.take({ ...claim, cost: 2 })];
      equal(
        denials.map(({ at, retryAfterMs }) => at + retryAfterMs),
        [first.at + HOUR_MS, second.at + HOUR_MS],
      );
    },
  ],
  [
    "token-bucket: it holds its burst, and refills evenly at its limit",
    async (trial) => {
      const claim = { ...trial.claim("token-bucket", 4), capacity: 10 };
      const first = await trial.take({ ...claim, cost: 10 });
      const denied = await trial.take({ ...claim, cost: 3 });
      equal(denied.at + denied.retryAfterMs, first.at + (3 * HOUR_MS) / 4);
    },
  ],
  [
    "calendar: it lapses when the period does, in the rule's time zone",
    async (trial) => {
      const claim = trial.claim("calendar", 1, { timeZone: "Asia/Kolkata" });
      const { at, resetMs } = await trial.take(claim);
      equal(at + resetMs, periodEnd(claim.rule, at));
    },
  ],
];
