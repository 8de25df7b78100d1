import fc from "fast-check";
import { expect, test } from "vitest";
import { createLimiter, memoryStore } from "../../src/index.ts";
import { HISTORY_START, windowRules } from "../support/histories.js";

const calendar = fc.constant({ algorithm: "calendar", limit: 5, period: "day" });
const step = fc.record({ gap: fc.nat(60), cost: fc.integer({ min: 1, max: 3 }), isHere: fc.boolean() });

test("an outage begins with the usage and the advice that the store last gave", async () => {
  const rule = fc.oneof(calendar, ...Object.values(windowRules));
  await fc.assert(
    fc.asyncProperty(rule, fc.array(step, { maxLength: 30, size: "max" }), step, async (r, steps, { cost }) => {
      let [now, isAway] = [HISTORY_START, false];
      const memory = memoryStore();
      const store = { run: (...args) => (isAway ? Promise.reject(new Error("Away.")) : memory.run(...args)) };
      const [here, there] = [store, memory].map((each) =>
        createLimiter({ rules: { r } }, { store: each, clock: () => now, log() {} }),
      );
      for (const each of steps) {
        now += each.gap;
        await (each.isHere ? here : there).consume("r", "k", { cost: each.cost });
      }
      const last = await here.consume("r", "k", { cost });
      isAway = true;
      expect(await here.peek("r", "k", { cost: 0 })).toMatchObject({ remaining: last.remaining, degraded: true });
      if (last.allowed) expect((await here.peek("r", "k", { cost: 0 })).resetMs).toBe(last.resetMs);
      else expect((await here.peek("r", "k", { cost })).retryAfterMs).toBe(last.retryAfterMs);
      await Promise.all([here.close(), there.close()]);
    }),
    { numRuns: 500 },
  );
});
