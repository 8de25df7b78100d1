import { expect, test } from "vitest";
import { transactionalStore } from "../../src/stores.ts";
import { atOnce, DAY, HOUR, MINUTE, SECOND, START, testLimiter, times } from "../support/limiter.js";
import { databaseOn, rowsIn, tempPath } from "../support/sqlite.js";

const YEAR = 365 * DAY;
const rules = {
  hour: { limit: 1, window: "1h" },
  day: { algorithm: "calendar", limit: 1, period: "day" },
};

/** A machine whose clock can be set. Each process has a monotonic time that starts at 0. */
function newMachine() {
  const path = tempPath();
  let passed = 0;
  let error = 0;
  return {
    path,
    pass: (ms) => (passed += ms),
    setClockOffBy: (ms) => (error = ms),
    newProcess() {
      const startedAt = passed;
      const clocks = { system: () => START + passed + error, monotonic: () => passed - startedAt };
      return testLimiter({ rules }, { store: transactionalStore(databaseOn(clocks, path)) }).limiter;
    },
  };
}

const waitOf = (limiter, rule, key = "k") => limiter.consumeSync(rule, key).retryAfterMs;

test("the time that the machine was off counts", () => {
  const machine = newMachine();
  expect(waitOf(machine.newProcess(), "hour")).toBe(0);
  machine.pass(40 * MINUTE);
  expect(waitOf(machine.newProcess(), "hour")).toBe(20 * MINUTE);
  machine.pass(20 * MINUTE);
  expect(waitOf(machine.newProcess(), "hour")).toBe(0);
});

test.for([-YEAR, -MINUTE, MINUTE, YEAR])("a step of %d ms neither shortens a window nor stretches it", (step) => {
  const machine = newMachine();
  const first = machine.newProcess();
  waitOf(first, "hour");
  machine.setClockOffBy(step);
  machine.pass(10 * MINUTE);
  expect(waitOf(first, "hour")).toBe(50 * MINUTE);
  machine.pass(10 * MINUTE);
  expect([waitOf(machine.newProcess(), "hour"), waitOf(first, "hour")]).toEqual([40 * MINUTE, 40 * MINUTE]);
});

test("a step back over midnight gives no second day", () => {
  const machine = newMachine();
  const limiter = machine.newProcess();
  machine.pass(DAY + SECOND);
  waitOf(limiter, "hour");
  machine.setClockOffBy(-HOUR);
  expect(waitOf(limiter, "day")).toBe(0);
  machine.pass(2 * HOUR);
  expect(waitOf(limiter, "day")).toBe(23 * HOUR - SECOND);
});

test("a boot in 1970, until the clock is set, frees nobody", () => {
  const machine = newMachine();
  const waits = (limiter) => ["hour", "day"].map((rule) => waitOf(limiter, rule));
  waits(machine.newProcess());
  machine.setClockOffBy(-START);
  expect(waits(machine.newProcess())).not.toContain(0);
  machine.pass(MINUTE);
  machine.setClockOffBy(0);
  expect(waits(machine.newProcess())).toEqual([59 * MINUTE, DAY - MINUTE]);
});

test("a clock that was far ahead, and is put right, freezes nothing", () => {
  const machine = newMachine();
  machine.setClockOffBy(50 * YEAR);
  for (const rule of ["hour", "day"]) waitOf(machine.newProcess(), rule);
  machine.setClockOffBy(0);
  expect(waitOf(machine.newProcess(), "hour")).toBe(HOUR);
  machine.pass(HOUR);
  const limiter = machine.newProcess();
  expect(waitOf(limiter, "hour")).toBe(0);
  expect([waitOf(limiter, "day", "new"), waitOf(limiter, "day", "new")]).toEqual([0, 23 * HOUR]);
  machine.pass(2 * DAY);
  expect([waitOf(limiter, "day"), waitOf(limiter, "day")]).toEqual([0, 23 * HOUR]);
});

test("expired rows go a few at a time, and live ones stay", async () => {
  const machine = newMachine();
  const limiter = machine.newProcess();
  await atOnce(3000, (i) => limiter.consume("hour", i));
  waitOf(limiter, "day");
  const rowsAfter = (ms) => (machine.pass(ms), waitOf(limiter, "day"), rowsIn(machine.path));
  expect(rowsAfter(59 * MINUTE)).toBe(3001);
  expect(rowsAfter(MINUTE)).toBeGreaterThan(2400);
  expect((await times(7, () => rowsAfter(SECOND))).at(-1)).toBe(1);
});
