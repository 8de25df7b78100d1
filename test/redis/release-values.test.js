import { readFileSync } from "node:fs";
import { Redis } from "ioredis";
import { beforeEach, describe, expect, test } from "vitest";
import { adminHandler } from "../../src/admin.ts";
import { answerOk } from "../support/apps/app.js";
import { node } from "../support/apps/node.js";
import { listen, LOOPBACK, send, statusOf } from "../support/http.js";
import { eventsOf, HOUR, MINUTE, SECOND, times } from "../support/limiter.js";
import { noRedis, redisLimiter, shared } from "../support/redis.js";

// scripts/record-release.js tells what each key went through. Its clock was far ahead, so nothing has lapsed or refilled.
const { start, rules, stores } = JSON.parse(readFileSync(new URL("../cases/release-redis.json", import.meta.url)));

const LOGINS = ["login-fixed", "login-sliding", "login-bucket", "login-calendar"];
const ADDRESS = "203.0.113.1";

async function load(server, entries) {
  const client = new Redis(server.url);
  await client.flushall();
  for (const { key, hex, membersAndScores, expiresAt } of entries) {
    if (hex) await client.set(key, Buffer.from(hex, "hex"));
    // Reversed, each score comes before its member.
    else await client.zadd(key, membersAndScores.toReversed());
    await client.pexpireat(key, expiresAt);
  }
  await client.quit();
}

/** The wait that `ask` resolves to must end at this time. */
async function expectWaitUntil(time, ask) {
  const before = Date.now();
  const wait = await ask();
  expect(time - wait).toBeGreaterThanOrEqual(before);
  expect(time - wait).toBeLessThanOrEqual(Date.now());
}

async function consoleOf(limiter) {
  const token = "the-right-token-for-tests";
  const port = await listen(adminHandler(limiter, { token }));
  return async (route, json) =>
    (await send(port, `POST /api/${route}`, { json, headers: { authorization: `Bearer ${token}` } })).json.budgets;
}

describe.skipIf(noRedis).for(stores)("what the release left in Redis: $name", ({ options, entries }) => {
  const server = shared();
  beforeEach(() => load(server, entries));

  function instance() {
    const context = redisLimiter(server.url, rules, options);
    const waitFor = async (rule, key, cost) => (await context.limiter.peek(rule, key, { cost })).retryAfterMs;
    return { ...context, waitFor };
  }

  test.for([
    ["fixed", "ann", 6, start + HOUR],
    ["sliding", "ann", 4, start + HOUR],
    ["sliding", "张三", 3, start + HOUR],
    // Of seven tokens taken, one had come back by minute 15. The next takes 15 minutes more.
    ["bucket", "ann", 4, start + 30 * MINUTE],
    ["calendar", "ann", 6, Date.parse("2200-02-01T00:00:00+08:00")],
    ["everyone: all/day", [], 8, Date.parse("2200-01-16T00:00:00Z")],
    ["address", ADDRESS, 7, start + HOUR],
    ["address", "2001:db8::2", 5, start + HOUR],
  ])("%s for %j has %i left, knows when more comes, and counts on", async ([rule, key, remaining, moreAt]) => {
    const { limiter, left, waitFor } = instance();
    expect(await left(rule, key)).toBe(remaining);
    await expectWaitUntil(moreAt, () => waitFor(rule, key, remaining + 1));
    const allowed = await times(remaining + 1, async () => (await limiter.consume(rule, key)).allowed);
    expect(allowed).toEqual([...Array(remaining).fill(true), false]);
  });

  test("each slot of a sliding window has its own amount and time", async () => {
    const { waitFor } = instance();
    const minuteOfSlotByCost = { 5: 0, 6: 15, 7: 15, 8: 30, 10: 30 };
    for (const [cost, minute] of Object.entries(minuteOfSlotByCost))
      await expectWaitUntil(start + minute * MINUTE + HOUR, () => waitFor("sliding", "ann", Number(cost)));
  });

  describe.for(LOGINS)("%s", (rule) => {
    async function lockoutsFromFailing(limiter, name) {
      const lockouts = eventsOf(limiter, "lockout");
      const attempt = await limiter.reserve(rule, [ADDRESS, name]);
      expect(attempt).toMatchObject({ allowed: true, remaining: 0 });
      await attempt.settle("failure");
      return lockouts;
    }

    test("after two settled failures, the next one locks", async () => {
      expect(await lockoutsFromFailing(instance().limiter, "failed-twice")).toMatchObject([{ rule }]);
    });

    test("an unsettled charge is spent, is no failure, and keeps a denial from being repeated", async () => {
      const { limiter } = instance();
      const other = instance().limiter;
      const key = [ADDRESS, "unsettled"];
      expect(await lockoutsFromFailing(other, "unsettled")).toEqual([]);
      expect((await limiter.reserve(rule, key)).allowed).toBe(false);
      await other.reset(rule, key);
      expect((await limiter.reserve(rule, key)).allowed).toBe(true);
    });
  });

  test.for([
    ["login-fixed", [ADDRESS, "locked"], start + 15 * MINUTE + 2 * HOUR],
    ["login-sliding", [ADDRESS, "locked"], start + 15 * MINUTE + 2 * HOUR],
    // These two last until budget returns, which is later than `lockout`.
    ["login-bucket", [ADDRESS, "locked"], start + 8 * HOUR],
    ["login-calendar", [ADDRESS, "locked"], start + 12 * HOUR],
    ["sms", ["13800000000"], start + 30 * MINUTE + 2 * HOUR],
  ])("the lockout under %s holds to its end, and the console finds and resets it", async ([rule, key, end]) => {
    const { limiter, left, waitFor } = instance();
    await expectWaitUntil(end, () => waitFor(rule, key, 1));

    const ask = await consoleOf(instance().limiter);
    const search = key.at(-1);
    const find = async (query) => (await ask("inspect", query)).find((budget) => budget.rule === rule);
    await expectWaitUntil(end, async () => (await find({ search })).lockedForMs);
    expect(await ask("reset", { search, only: (await find({ search })).id })).toMatchObject([{ rule }]);
    expect(await find({})).toBeUndefined();
    await expect.poll(() => left(rule, key)).toBe(rules[rule].limit);
    expect((await limiter.reserve(rule, key)).allowed).toBe(true);
  });

  test("the console lists every lockout", async () => {
    const budgets = await (await consoleOf(instance().limiter))("inspect", {});
    expect(budgets.map(({ rule }) => rule).sort()).toEqual([...LOGINS, "search", "sms"].sort());
  });

  test("keys in which the address stood in keep their count and their lockout", async () => {
    const port = await node.serve({ limiter: instance().limiter, handler: answerOk });
    expect(await times(4, () => statusOf(port, "/api"))).toEqual([200, 200, 200, 429]);
    expect(await statusOf(port, "/api", { headers: { "x-key": LOOPBACK } })).toBe(200);
    expect(await statusOf(port, "/search")).toBe(429);

    const ask = await consoleOf(instance().limiter);
    expect(await ask("reset", { pairs: { ip: LOOPBACK } })).toContainEqual(expect.objectContaining({ rule: "search" }));
    await expect.poll(() => statusOf(port, "/search")).toBe(200);
  });

  test.for([
    ["ann", 2],
    ["reset", 5],
    ["reset-then-busy", 4],
  ])("the leases of %s leave room for %i, also after others come and go", async ([key, room]) => {
    const { limiter, left } = instance();
    expect(await left("jobs", key)).toBe(room);
    const jobs = await times(room, () => limiter.reserve("jobs", key));
    expect(jobs.map(({ allowed }) => allowed)).toEqual(Array(room).fill(true));
    expect(await limiter.reserve("jobs", key)).toMatchObject({ allowed: false, retryAfterMs: SECOND });
    for (const job of jobs) await job.settle();
    expect(await left("jobs", key)).toBe(room);
  });
});
