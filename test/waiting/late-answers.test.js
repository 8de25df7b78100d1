import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { MINUTE, SECOND, START, testLimiter } from "../support/limiter.js";

beforeEach(() => void vi.useFakeTimers({ now: START, toFake: ["setTimeout", "clearTimeout", "Date"] }));
afterEach(() => void vi.useRealTimers());

/** Two instances on one store. `delayNext` holds back the answer to the next operation of `here`, which runs at once. */
function instances(rules) {
  const memory = memoryStore();
  const delays = [];
  const instance = (run) => testLimiter({ rules }, { store: { run }, clock: undefined }).limiter;
  const here = instance(async (operation, time) => {
    const [verdicts, delayMs] = [memory.run(operation, time), delays.shift()];
    if (delayMs) await new Promise((resolve) => setTimeout(resolve, delayMs));
    return verdicts;
  });
  const there = instance(async (operation, time) => memory.run(operation, time));
  return { here, there, delayNext: (ms) => delays.push(ms) };
}

/** Gives an object whose `allowed` is set when the call ends. */
function outcomeOf(call) {
  const outcome = {};
  void call.then(({ allowed }) => (outcome.allowed = allowed));
  return outcome;
}

test("a slot that is freed while a refusal is on its way is taken without a further wait", async () => {
  const { here, delayNext } = instances({ r: { algorithm: "concurrency", limit: 1 } });
  const held = await here.reserve("r", "k");
  const waiting = outcomeOf(here.reserve("r", "k", { wait: "1m" }));
  await vi.advanceTimersByTimeAsync(40);
  delayNext(10);
  await vi.advanceTimersByTimeAsync(15);
  await held.settle();
  await vi.advanceTimersByTimeAsync(10);
  expect(waiting).toEqual({ allowed: true });
});

test("one whose time runs out while its grant is on the way gets it, though an earlier caller has joined the line", async () => {
  const { here, delayNext } = instances({ r: { algorithm: "fixed-window", limit: 1, window: "1s" } });
  await here.consume("r", "k");
  await vi.advanceTimersByTimeAsync(990);
  delayNext(15);
  void here.consume("r", "k", { wait: "1m" });
  const later = outcomeOf(here.consume("r", "k", { wait: 20 }));
  await vi.advanceTimersByTimeAsync(5);
  delayNext(20);
  await vi.advanceTimersByTimeAsync(30);
  expect(later).toEqual({ allowed: true });
});

test.for([
  { what: "a lockout", shut: (limiter) => limiter.lock("r", "k", "1h"), withinMs: 5 * SECOND },
  { what: "a count", shut: (limiter) => limiter.consume("r", "k"), withinMs: MINUTE },
])("a reset of $what on another instance ends the wait", async ({ shut, withinMs }) => {
  const { here, there } = instances({ r: { limit: 1, window: "1h" } });
  await shut(there);
  const waiting = outcomeOf(here.consume("r", "k", { wait: Infinity }));
  await vi.advanceTimersByTimeAsync(SECOND);
  expect(waiting).toEqual({});
  await there.reset("r", "k");
  await vi.advanceTimersByTimeAsync(withinMs);
  expect(waiting).toEqual({ allowed: true });
});
