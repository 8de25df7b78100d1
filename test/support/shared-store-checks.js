// What every store that processes share must pass, beyond the contract.
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect, onTestFinished } from "vitest";
import { createLimiter } from "../../src/index.ts";
import { historiesWithMarks, HISTORY_START, play } from "./histories.js";
import { tally } from "./limiter.js";
import { start } from "./process.js";

/** A database that leaves its time out, so that the limiter's clock rules. */
export const withoutItsTime = (database) => ({
  transact: (keys, step, signal) => database.transact(keys, (values) => step(values), signal),
  ...(database.open && { open: () => database.open() }),
  close: () => database.close?.(),
});

/** `newStore` gives an empty store that runs on the limiter's clock, which starts in the year 2100. */
export async function expectSameAsMemory(newStore, numRuns = 150) {
  const resultsOn = async (history, newOne) => {
    const store = await newOne;
    const time = { now: HISTORY_START };
    const limiter = createLimiter({ rules: history.rules }, { store, clock: () => time.now });
    return play(limiter, time, history).finally(limiter.close);
  };
  await fc.assert(
    fc.asyncProperty(historiesWithMarks, async (history) => {
      expect(await resultsOn(history, await newStore())).toEqual(await resultsOn(history));
    }),
    { numRuns, endOnFailure: true },
  );
}

const KILLS = 16;
const PLENTY = 1e9;
const SCARCE = 300;
const SLOTS = 100;
const counted = (limit) => ({ algorithm: "fixed-window", limit, window: "1h", onStoreError: "deny" });
const RACE_RULES = {
  a: counted(PLENTY),
  b: counted(PLENTY),
  scarce: counted(SCARCE),
  all: counted(PLENTY),
  slots: { algorithm: "concurrency", limit: SLOTS, onStoreError: "deny" },
};

/** Holds one slot for good. Each claim takes `all` and two other rules, in every order, and prints what it got. */
const racer = (storeSource) => `
  import { writeSync } from "node:fs";
  import { createLimiter } from "tidegate";
  ${storeSource};
  const limiter = createLimiter({ rules: ${JSON.stringify(RACE_RULES)} }, { store });
  const claims = ["a b all", "all b a", "b scarce all", "all scarce b", "scarce all a", "a all scarce"];
  if (!(await limiter.reserve("slots", "k")).allowed) writeSync(1, "no slot\\n");
  for (const claim of claims)
    (async () => {
      for (;;) {
        const { allowed, degraded } = await limiter.consume(claim.split(" ").map((rule) => ({ rule, key: "k" })));
        if (allowed || degraded) writeSync(1, (degraded ? "degraded" : claim) + "\\n");
      }
    })();`;

/**
 * Four processes race while one is killed every 200 ms. `storeSource` is a module's text that declares `store`, and
 * `store` is this process's store on the same data. Give both a long timeout. It takes about 20 s.
 */
export async function expectExactThroughKills(storeSource, store) {
  const everyRacer = [];
  const startRacer = () => {
    everyRacer.push(start(process.execPath, ["--input-type=module", "-e", racer(storeSource)]));
    return everyRacer.at(-1);
  };
  const running = Array.from({ length: 4 }, startRacer);
  for (let kills = 0; kills < KILLS; kills++) {
    // Each is served before it dies, so a deadlock or a starved process fails here.
    await Promise.all([sleep(200), running[0].waitFor(/all/)]);
    await running.shift().stop();
    running.push(startRacer());
  }
  await Promise.all(running.map((each) => each.waitFor(/all/)));
  await Promise.all(running.map((each) => each.stop()));
  const lastDeath = Date.now();

  const limiter = createLimiter({ rules: RACE_RULES }, { store });
  onTestFinished(() => limiter.close());
  const used = async (rule) => RACE_RULES[rule].limit - (await limiter.peek(rule, "k", { cost: 0 })).remaining;
  const answered = tally(everyRacer.flatMap(({ text }) => text.match(/\S+/g)));
  expect(Object.keys(answered).sort()).toEqual(["a", "all", "b", "scarce"]);
  const stored = {};
  for (const rule of Object.keys(answered)) {
    stored[rule] = await used(rule);
    expect(stored[rule], `${rule}: no answered charge is lost`).toBeGreaterThanOrEqual(answered[rule]);
  }
  expect(stored.scarce).toBe(SCARCE);
  expect(stored.a + stored.b + stored.scarce, "all or nothing").toBe(2 * stored.all);
  expect(stored.all - answered.all, "only claims in flight go unanswered").toBeLessThanOrEqual(6 * everyRacer.length);

  expect(await used("slots")).toBeGreaterThan(0);
  await expect.poll(() => used("slots"), { timeout: lastDeath + 15_000 - Date.now(), interval: 250 }).toBe(0);
}
