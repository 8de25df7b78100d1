import fc from "fast-check";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { createLimiter, memoryStore } from "../../src/index.ts";
import { HISTORY_START, RULE_NAMES, windowRules } from "../support/histories.js";

const upTo = (max, min = 0) => fc.integer({ min, max });
const limit = upTo(8, 1);
const anyRule = fc.oneof(
  ...Object.values(windowRules),
  fc.record({ algorithm: fc.constant("calendar"), limit, period: fc.constant("day") }),
  fc.record({ algorithm: fc.constant("concurrency"), limit }),
);
const name = fc.constantFrom(...RULE_NAMES);
const KEYS = ["x", "y"];
const asks = fc.uniqueArray(fc.record({ rule: name, key: fc.constantFrom("x", ...KEYS), cost: upTo(3, 1) }), {
  minLength: 1,
  maxLength: 3,
  selector: ({ rule }) => rule,
});
const call = fc.record({ asks, wait: fc.oneof(upTo(900, 1), fc.constant(Infinity)) });
const step = fc.oneof(
  {
    weight: 6,
    arbitrary: fc.record({ do: fc.constant("call"), calls: fc.array(call, { minLength: 1, maxLength: 4 }) }),
  },
  { weight: 5, arbitrary: fc.record({ do: fc.constant("pass"), ms: upTo(120) }) },
  { weight: 4, arbitrary: fc.record({ do: fc.constant("settle"), which: fc.nat(), cost: upTo(4) }) },
  { weight: 2, arbitrary: fc.record({ do: fc.constant("abort"), which: fc.nat() }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("edit"), rule: name, limit }) },
  { weight: 1, arbitrary: fc.record({ do: fc.constant("replace"), rule: name, by: anyRule }) },
);
const histories = fc.record({
  rules: fc.record(Object.fromEntries(RULE_NAMES.map((each) => [each, anyRule]))),
  steps: fc.array(step, { minLength: 10, maxLength: 40, size: "max" }),
});

/** A store that answers by promise, as a shared one does. */
function laterStore() {
  const memory = memoryStore();
  return { run: async (operation, time) => memory.run(operation, time) };
}

const sameBudget = (a, b) => a.rule === b.rule && a.key === b.key;
const needs = (caller, ask) => caller.asks.some((own) => sameBudget(own, ask));

/** A twin that never waits is told of each release. It must allow them all, and end up with the same counts. */
async function play({ rules, steps }, store, seen) {
  const [limiter, twin] = [store, undefined].map((each) => createLimiter({ rules }, { store: each, log() {} }));
  const [waiting, granted, faults] = [[], [], []];

  const onDecision = async (caller, held) => {
    const earlier = waiting.slice(0, waiting.indexOf(caller));
    waiting.splice(earlier.length, 1);
    const waitedMs = Date.now() - caller.since;
    if (waitedMs > caller.wait) faults.push("held for too long");
    if (!held.allowed) return;
    if (waitedMs > 0) seen.releases++;
    if (earlier.some((other) => other.asks.every((ask) => needs(caller, ask)))) faults.push("out of order");
    const copy = await twin.reserve(caller.asks);
    if (!copy.allowed) faults.push("over the limit");
    granted.push([copy, held]);
  };
  const start = ({ asks, wait }) => {
    const caller = { asks, wait, since: Date.now(), controller: new AbortController() };
    waiting.push(caller);
    limiter.reserve(asks, { wait, signal: caller.controller.signal }).then(
      (held) => onDecision(caller, held),
      (reason) => reason === caller || faults.push(reason),
    );
  };
  const isShort = async (ask) => !(await limiter.peek([ask])).allowed;
  const hasCause = async (caller, place) => {
    for (const other of waiting.slice(0, place + 1))
      for (const ask of other.asks) if (needs(caller, ask) && (await isShort(ask))) return true;
    return false;
  };

  for (const [number, step] of steps.entries()) {
    if (step.do === "call") step.calls.forEach(start);
    else if (step.do === "settle")
      await Promise.all(
        granted
          .splice(step.which % (granted.length || 1), 1)
          .flatMap((pair) => pair.map((held) => held.settle(step.cost))),
      );
    else if (step.do === "abort")
      for (const caller of waiting.splice(step.which % (waiting.length || 1), 1)) {
        caller.controller.abort(caller);
        seen.aborts++;
      }
    else if (step.do !== "pass") {
      const edited = step.by ? { ...step.by, key: `custom.k${number}` } : { ...rules[step.rule], limit: step.limit };
      rules = { ...rules, [step.rule]: edited };
      for (const each of [twin, limiter]) each.update({ rules });
    }
    await vi.advanceTimersByTimeAsync(0);
    await vi.advanceTimersByTimeAsync(step.ms ?? 0);

    for (const [place, caller] of waiting.entries())
      if (!(await hasCause(caller, place))) faults.push("waiting while there is room");
    expect(faults).toEqual([]);
  }
  const everyBudget = RULE_NAMES.flatMap((rule) => KEYS.map((key) => ({ rule, key, cost: 0 })));
  const leftIn = async (each) => (await each.peek(everyBudget)).rules.map(({ remaining }) => remaining);
  expect(await leftIn(limiter)).toEqual(await leftIn(twin));
  await Promise.all([limiter.close(), twin.close(), vi.advanceTimersByTimeAsync(10)]);
  expect(waiting).toEqual([]);
}

beforeEach(() => void vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "Date"] }));
afterEach(() => void vi.useRealTimers());

test.for([
  ["memory", () => undefined],
  ["a store that answers later", laterStore],
])(
  "on %s, callers go within the limit, in order and as soon as they can, and one who left spent nothing",
  async ([, newStore]) => {
    const seen = { releases: 0, aborts: 0 };
    await fc.assert(
      fc.asyncProperty(histories, async (history) => {
        vi.clearAllTimers();
        vi.setSystemTime(HISTORY_START);
        await play(history, newStore(), seen);
      }),
      { numRuns: 200 },
    );
    expect(Math.min(seen.releases, seen.aborts)).toBeGreaterThan(100);
  },
);
