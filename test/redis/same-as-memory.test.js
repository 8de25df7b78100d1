import fc from "fast-check";
import { Redis } from "ioredis";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createLimiter } from "../../src/index.ts";
import { redisStore } from "../../src/redis.ts";
import { BATCH_SCRIPT } from "../../src/stores/redis/script.ts";
import { timelines } from "../support/cases.js";
import { histories, HISTORY_START, play } from "../support/histories.js";
import { freshPrefix, noRedis, shared } from "../support/redis.js";

const CLOCK_LINE = "local now = floor(stamp / 1000)";

describe.skipIf(noRedis)("Lua on the test's clock", () => {
  const server = shared();

  /** The real script, but for the one line that reads the time. The clock is far ahead, so no key expires by itself. */
  async function onTestClock(time) {
    const client = new Redis(server.url);
    expect(BATCH_SCRIPT.source).toContain(CLOCK_LINE);
    const sha = await client.script("load", BATCH_SCRIPT.source.replace(CLOCK_LINE, "local now = tonumber(ARGV[5])"));
    const evalsha = client.evalsha.bind(client);
    client.evalsha = (_, keyCount, args) => evalsha(sha, keyCount, [...args, time.now]);
    const now = vi.spyOn(performance, "now").mockImplementation(() => time.now - HISTORY_START);
    onTestFinished(() => (now.mockRestore(), client.disconnect()));
    return () => redisStore(client, { prefix: freshPrefix() });
  }

  test("random histories give the same decisions as in memory", async () => {
    const time = {};
    const newStore = await onTestClock(time);
    const resultsOn = async (history, store) => {
      time.now = HISTORY_START;
      const limiter = createLimiter({ rules: history.rules }, { store, clock: () => time.now });
      // A repeated denial keeps the other rules' figures as they were, so each call here must reach Lua.
      const fresh = (method) => (asks) => (store?.denials.dropAll(), limiter[method](asks));
      return play({ ...limiter, reserve: fresh("reserve") }, time, history).finally(limiter.close);
    };
    await fc.assert(
      fc.asyncProperty(histories, async (history) => {
        expect(await resultsOn(history, newStore())).toEqual(await resultsOn(history));
      }),
      { numRuns: 400, endOnFailure: true },
    );
  });

  test.for(timelines)("$name", async ({ rule, steps }) => {
    const time = { now: HISTORY_START + 500 };
    const limiter = createLimiter({ rules: { rule } }, { store: (await onTestClock(time))() });
    for (const [at, cost, allowed, remaining, retryAfterMs] of steps) {
      time.now = HISTORY_START + 500 + at;
      expect(await limiter.consume("rule", "key", { cost })).toMatchObject({
        allowed,
        remaining,
        retryAfterMs: retryAfterMs ?? Infinity,
      });
    }
    await limiter.close();
  });
});
