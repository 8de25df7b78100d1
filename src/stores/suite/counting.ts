import { deepStrictEqual as equal, ok } from "node:assert";
import { ALGORITHM_NAMES } from "../../budget/algorithms/algorithm.js";
import { type Check, HOUR_MS } from "./trial.js";

// What holds under every algorithm.

export const countingChecks = ALGORITHM_NAMES.flatMap((algorithm): Check[] => [
  [
    `${algorithm}: a race admits exactly the limit, for each rule and key`,
    async (trial) => {
      const claim = trial.claim(algorithm, 7);
      const budgets = [claim, { ...claim, key: trial.key(1) }, trial.claim(algorithm, 7)];
      const verdicts = await Promise.all(Array.from({ length: 120 }, (_, i) => trial.take(budgets[i % 3]!)));
      equal(verdicts.filter(({ retryAfterMs }) => retryAfterMs === 0).length, 21);
    },
  ],
  [
    `${algorithm}: a denial or a trial spends nothing under any rule`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      equal((await trial.take([claim, { ...trial.claim(algorithm, 0), key: trial.key(1) }])).remaining, 5);
      equal((await trial.take({ ...claim, cost: 6 })).retryAfterMs, Infinity);
      equal((await trial.take(claim, "trial")).remaining, 4);
      equal(await trial.used(claim), 0);
    },
  ],
  [
    `${algorithm}: every claim of a take is charged, and a new limit applies to what is already spent`,
    async (trial) => {
      const [first, second] = [trial.claim(algorithm, 5), trial.claim(algorithm, 5)];
      await trial.take([first, { ...second, cost: 3 }]);
      const left = async (capacity: number): Promise<number> =>
        (await trial.take({ ...second, cost: 0, capacity })).remaining;
      equal([await trial.used(first), await left(2), await left(9)], [1, 0, 6]);
    },
  ],
  [
    `${algorithm}: a refund comes back, unless a reset came first`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      await trial.settle(claim, await trial.take(claim), 0);
      equal(await trial.used(claim), 0);
      const old = await trial.take(claim);
      equal([(await trial.look("reset", claim)).used, (await trial.look("reset", claim)).used], [1, 0]);
      await trial.take(claim);
      await trial.settle(claim, old, 0);
      equal(await trial.used(claim), 1);
    },
  ],
  [
    `${algorithm}: operations on a budget run in the order of the calls`,
    async (trial) => {
      const claim = trial.claim(algorithm, 50);
      const verdicts = await Promise.all(
        Array.from({ length: 40 }, (_, i) => (i % 4 === 3 ? trial.look("reset", claim) : trial.take(claim))),
      );
      equal(verdicts.map(({ used }) => used).join(""), "1233".repeat(10));
    },
  ],
  [
    `${algorithm}: a lockout starts at the first denial, once, and a reset lifts it`,
    async (trial) => {
      const lockoutMs = 1000 * HOUR_MS;
      const claim = trial.claim(algorithm, 1, { lockoutMs });
      await trial.take(claim);
      equal((await trial.take(claim, "charge-only")).lockedForMs, 0);
      const [second, third] = [await trial.take(claim, "lock-only"), await trial.take(claim)];
      equal([second.startsLockout, second.lockedForMs, third.startsLockout], [true, lockoutMs, false]);
      ok(third.retryAfterMs > lockoutMs - HOUR_MS);
      await trial.look("reset", claim);
      equal([(await trial.take(claim, "lock-only")).remaining, (await trial.take(claim)).retryAfterMs], [1, 0]);
    },
  ],
]);
