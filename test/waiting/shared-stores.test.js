import { randomUUID } from "node:crypto";
import { describe, expect, test } from "vitest";
import { redisStore } from "../../src/redis.ts";
import { sqliteStore } from "../../src/sqlite.ts";
import { atOnce, eventsOf, testLimiter } from "../support/limiter.js";
import { start } from "../support/process.js";
import { forThisTest, makeCluster, noRedis, redisLimiter, startRedis } from "../support/redis.js";
import { tempPath } from "../support/sqlite.js";

const options = { timeout: 10_000 };
const stores = [
  { name: "SQLite", entry: "sqlite", make: sqliteStore, place: tempPath },
  ...(noRedis
    ? []
    : [{ name: "Redis", entry: "redis", make: redisStore, place: async () => (await startRedis()).url }]),
];

describe.for(stores)("on $name", ({ entry, make, place }) => {
  const limiterAt = (where, rules) => testLimiter({ rules }, { store: make(where, options), clock: undefined }).limiter;

  test("a cost of 800 in 1,000 gets through other processes' stream of 50s within three windows", async () => {
    const where = await place();
    const algorithms = ["fixed-window", "sliding-window", "token-bucket"];
    const rules = Object.fromEntries(
      algorithms.map((algorithm) => [algorithm, { algorithm, limit: 1000, window: "1500ms" }]),
    );
    const source = `
      import { createLimiter } from "tidegate";
      import { ${make.name} as make } from "tidegate/${entry}";
      const limiter = createLimiter({ rules: ${JSON.stringify(rules)} }, { store: make(${JSON.stringify(where)}, { timeout: 10_000 }) });
      const waitedFor = new Set();
      limiter.on("waited", ({ rule }) => waitedFor.add(rule).size === 3 && console.log("streaming"));
      for (const rule of ${JSON.stringify(algorithms)})
        for (let i = 0; i < 10; i++)
          (async () => { for (;;) await limiter.consume(rule, "k", { cost: 50, wait: Infinity }); })();`;
    const streams = [1, 2].map(() => start(process.execPath, ["--input-type=module", "-e", source]));
    await Promise.all(streams.map((stream) => stream.waitFor(/streaming/)));
    const limiter = limiterAt(where, rules);
    const decisions = await Promise.all(
      algorithms.map((rule) => limiter.consume(rule, "k", { cost: 800, wait: 4500 })),
    );
    expect(decisions).toMatchObject(algorithms.map((rule) => ({ rule, allowed: true })));
  });

  test("a burst goes in order, though the bucket refills while its first takes are under way", async () => {
    const limiter = limiterAt(await place(), { r: { algorithm: "token-bucket", limit: 1000, window: "1s", burst: 5 } });
    const order = [];
    await atOnce(400, async (i) => (await limiter.consume("r", "k", { wait: "1m" })).allowed && order.push(i));
    expect(order).toEqual(Array.from({ length: 400 }, (_, i) => i));
  });

  test("a lock holds on another instance, and a slot that is freed on one reaches a caller on another", async () => {
    const [where, rules] = [await place(), { jobs: { algorithm: "concurrency", limit: 1 } }];
    const [here, there] = [limiterAt(where, rules), limiterAt(where, rules)];
    await here.lock("jobs", "locked", "1h");
    expect((await there.reserve("jobs", "locked", { wait: "1m" })).retryAfterMs).toBeGreaterThan(3_000_000);
    const held = await here.reserve("jobs", "k");
    const [waits, waiting] = [eventsOf(there, "waited"), there.reserve("jobs", "k", { wait: "1m" })];
    await there.peek("jobs", "k");
    await held.settle();
    expect([(await waiting).allowed, waits.length]).toEqual([true, 1]);
  });
});

describe.skipIf(noRedis)("on Redis", () => {
  test("callers go on waiting through an outage, and a lock that is made in one reaches the store afterwards", async () => {
    const server = await startRedis();
    const rules = { r: { algorithm: "token-bucket", limit: 10, window: "1s", burst: 1, wait: "1m" } };
    const { limiter, recovery } = redisLimiter(server.url, rules);
    const burst = atOnce(8, () => limiter.consume("r", "k"));
    await limiter.peek("r", "k");
    await server.kill();
    expect((await burst).map(({ allowed }) => allowed)).toEqual(Array(8).fill(true));
    await limiter.lock("r", "locked", "1h");
    expect(await limiter.consume("r", "locked")).toMatchObject({ allowed: false, degraded: true });
    await server.start();
    await recovery("r", "k");
    expect(await redisLimiter(server.url, rules).limiter.consume("r", "locked")).toMatchObject({
      allowed: false,
      degraded: false,
    });
  });

  test("in a Cluster, a wait on keys in different slots is all or nothing, and starts no lockout", async () => {
    const { nodes } = await forThisTest(makeCluster({ masters: 1 }));
    const { limiter, left } = redisLimiter(nodes[0].url, {
      paced: { algorithm: "token-bucket", limit: 20, window: "1s", burst: 1, lockout: "1h" },
      plenty: { limit: 100, window: "1h" },
    });
    const keys = Array.from({ length: 5 }, () => randomUUID());
    const asks = [{ rule: "paced", key: "k" }, ...keys.map((key) => ({ rule: "plenty", key }))];
    const decisions = await atOnce(6, () => limiter.consume(asks, { wait: "1m" }));
    expect(decisions.every(({ allowed }) => allowed)).toBe(true);
    await expect.poll(() => Promise.all(keys.map((key) => left("plenty", key)))).toEqual(Array(5).fill(94));
  });
});
