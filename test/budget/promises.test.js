import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { createLimiter } from "../../src/index.ts";
import { histories, HISTORY_START, play, RULE_NAMES, windowRules } from "../support/histories.js";

const requests = fc.array(
  fc.record({
    gap: fc.integer({ min: -20, max: 90 }),
    cost: fc.integer({ min: 1, max: 4 }),
    settle: fc.option(fc.nat(20)),
  }),
  {
    maxLength: 80,
    size: "max",
  },
);
const sum = (admissions) => admissions.reduce((total, { cost }) => total + cost, 0);

function limiterAt(rules) {
  const time = { now: HISTORY_START };
  return { time, limiter: createLimiter({ rules }, { clock: () => time.now }) };
}

/** Runs requests on a clock that also steps back. With `refunds`, some earlier admissions are given back. */
async function admissionsUnder(rule, steps, { refunds = false, onDenied } = {}) {
  const { limiter, time } = limiterAt({ rule });
  const admitted = [];
  let at = 0;
  for (const { gap, cost, settle } of steps) {
    time.now += gap;
    at = Math.max(at, time.now);
    const held = await limiter.reserve("rule", "key", { cost });
    if (held.allowed) admitted.push({ at, cost, held });
    else onDenied?.({ at, cost }, admitted);
    if (refunds && settle !== null && settle < admitted.length) await admitted.splice(settle, 1)[0].held.settle(0);
  }
  await limiter.close();
  return admitted;
}

describe("never over the limit", () => {
  test("a fixed window admits exactly what a plain model does", async () => {
    await fc.assert(
      fc.asyncProperty(windowRules["fixed-window"], requests, async (rule, steps) => {
        const expected = [];
        let [clock, at, end, used] = [HISTORY_START, 0, 0, 0];
        for (const { gap, cost } of steps) {
          at = Math.max(at, (clock += gap));
          if (at >= end) used = 0;
          if (used + cost > rule.limit) continue;
          if (used === 0) end = at + parseInt(rule.window);
          used += cost;
          expected.push({ at, cost });
        }
        expect(await admissionsUnder(rule, steps)).toMatchObject(expected);
      }),
    );
  });

  test("a sliding window holds in every span, and looks back at most one slot further", async () => {
    await fc.assert(
      fc.asyncProperty(windowRules["sliding-window"], requests, fc.boolean(), async (rule, steps, refunds) => {
        const window = parseInt(rule.window);
        const onDenied = ({ at, cost }, admitted) => {
          expect(cost + sum(admitted.filter((one) => one.at > at - window - window / rule.slots))).toBeGreaterThan(
            rule.limit,
          );
        };
        const admitted = await admissionsUnder(rule, steps, { refunds, onDenied });
        for (const { at } of admitted) {
          expect(sum(admitted.filter((one) => one.at >= at && one.at < at + window))).toBeLessThanOrEqual(rule.limit);
        }
      }),
      { numRuns: 300 },
    );
  });

  test("a bucket gives its burst plus its refill in every span, and denies only when that is spent", async () => {
    await fc.assert(
      fc.asyncProperty(windowRules["token-bucket"], requests, fc.boolean(), async (rule, steps, refunds) => {
        const window = parseInt(rule.window);
        const overdraws = (run) =>
          run.some((first, i) => (sum(run.slice(i)) - rule.burst) * window > (run.at(-1).at - first.at) * rule.limit);
        const onDenied = (request, admitted) => refunds || expect(overdraws([...admitted, request])).toBe(true);
        const admitted = await admissionsUnder(rule, steps, { refunds, onDenied });
        expect(admitted.filter((_, i) => overdraws(admitted.slice(0, i + 1)))).toEqual([]);
      }),
      { numRuns: 300 },
    );
  });
});

describe("over random mixes of rules, costs, settles and updates", () => {
  const everyRule = (cost) => RULE_NAMES.map((rule) => ({ rule, key: "x", cost }));

  async function after(history) {
    const context = limiterAt(history.rules);
    await play(context.limiter, context.time, history);
    return context;
  }

  test("a request is charged to every rule or to none, as peek foretold, and never past a limit", async () => {
    await fc.assert(
      fc.asyncProperty(histories, fc.integer({ min: 1, max: 3 }), async (history, cost) => {
        const { limiter } = await after(history);
        const standing = () => Promise.all(everyRule(0).map(async (ask) => (await limiter.peek([ask])).rules[0]));
        const before = await standing();
        const foretold = await limiter.peek(everyRule(cost));
        const decision = await limiter.reserve(everyRule(cost));
        expect(decision).toMatchObject(foretold);
        expect(decision.allowed).toBe(before.every((figures) => figures.shadow || figures.remaining >= cost));
        for (const [i, figures] of (await standing()).entries()) {
          const fits = decision.rules[i].allowed;
          if (decision.allowed && fits) expect(figures.remaining).toBe(before[i].remaining - cost);
          else if (fits || !history.rules[figures.rule].lockout) expect(figures).toEqual(before[i]);
        }
        await limiter.close();
      }),
      { numRuns: 300 },
    );
  });

  test("a client that waits as told is admitted, and one millisecond earlier is not", async () => {
    let checked = 0;
    await fc.assert(
      fc.asyncProperty(histories, fc.integer({ min: 1, max: 3 }), async (history, cost) => {
        // Nobody knows when work in flight will end, so all of it is settled first.
        const ends = history.steps.map(() => ({ do: "settle", which: 0, result: "error" }));
        const { limiter, time } = await after({ ...history, steps: [...history.steps, ...ends] });
        const asks = everyRule(cost).filter(({ rule }) => history.rules[rule].algorithm !== "concurrency");
        let decision = await limiter.reserve(asks);
        for (let i = 0; decision.allowed && i < 12; i++) {
          await decision.settle("error");
          decision = await limiter.reserve(asks);
        }
        if (!decision.allowed && decision.retryAfterMs !== Infinity) {
          checked++;
          time.now += decision.retryAfterMs - 1;
          expect(await limiter.reserve(asks)).toMatchObject({ allowed: false, retryAfterMs: 1 });
          time.now += 1;
          expect((await limiter.reserve(asks)).allowed).toBe(true);
        }
        await limiter.close();
      }),
      { numRuns: 400 },
    );
    expect(checked).toBeGreaterThan(100);
  });
});
