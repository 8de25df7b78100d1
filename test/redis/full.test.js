import { describe, expect, test } from "vitest";
import { adminHandler } from "../../src/admin.ts";
import { listen, send } from "../support/http.js";
import { atOnce, tally, times } from "../support/limiter.js";
import { clusterUrl } from "../support/redis-clients.js";
import { asUser, forThisTest, makeCluster, noRedis, redisLimiter, startRedis, until } from "../support/redis.js";

const RELEASE_USER =
  "user tidegate on >PASSWORD ~tidegate:* +eval +evalsha +time +mget +set +del +select +zadd +zrem +zrange +zremrangebyrank +zremrangebyscore +pexpireat";

const rules = {
  r: { limit: 2, window: "1h" },
  open: { limit: 1, window: "1h", onStoreError: "allow" },
  closed: { limit: 1, window: "1h", onStoreError: "deny" },
  login: { limit: 1, window: "1h", count: "failures", lockout: "1d" },
};

async function leaveLittleRoom(server, policy) {
  const used = Number(/used_memory:(\d+)/.exec(await server.call("info", "memory"))[1]);
  await server.call("config", "set", "maxmemory-policy", policy);
  await server.call("config", "set", "maxmemory", used + 200_000);
}

const flood = (limiter, round) => atOnce(500, (i) => limiter.consume("r", `flood ${round} ${i}`));

async function healthOf(limiter) {
  const port = await listen(adminHandler(limiter, { token: "the-right-token-for-tests" }));
  return async () => (await send(port, "/healthz")).json;
}

describe.skipIf(noRedis)("when Redis is full", () => {
  async function shutOut(limiter) {
    await (await limiter.reserve("login", "mallory")).settle("failure");
    await limiter.consume("r", "spent", { cost: 2 });
    await limiter.consume("open", "spent");
  }

  const askAsShutOut = (limiter) =>
    Promise.all([
      limiter.reserve("login", "mallory"),
      limiter.consume("open", "spent"),
      limiter.consume([
        { rule: "r", key: "newcomer" },
        { rule: "r", key: "spent" },
      ]),
    ]);

  test("a flood frees nobody, at any moment, on an instance that never saw them", async () => {
    const server = await startRedis();
    await shutOut(redisLimiter(server.url, rules).limiter);
    const { limiter, downs } = redisLimiter(server.url, rules);
    await limiter.peek("r", "k");
    await leaveLittleRoom(server, "noeviction");
    const answers = [];
    for (let round = 0; round < 20; round++) {
      answers.push(...(await Promise.all([flood(limiter, round), askAsShutOut(limiter)]))[1]);
    }
    expect(downs[0].error.message).toContain("OOM");
    expect(tally(answers.map(({ allowed }) => allowed))).toEqual({ false: 60 });
  });

  test.for([
    ["one server", async () => ({ nodes: [await startRedis()] })],
    ["a Cluster", () => forThisTest(makeCluster())],
  ])("on %s, its denials stand, and new keys follow onStoreError", async ([, make]) => {
    const servers = await make();
    const url = clusterUrl.connect(servers);
    await shutOut(redisLimiter(url, rules).limiter);
    const running = redisLimiter(url, rules).limiter;
    await running.peek("r", "k");
    for (const node of servers.nodes) await node.call("config", "set", "maxmemory", 1);

    for (const limiter of [running, redisLimiter(url, rules).limiter]) {
      const [locked, ...spent] = await askAsShutOut(limiter);
      expect([locked, ...spent].map(({ allowed }) => allowed)).toEqual([false, false, false]);
      expect(locked.retryAfterMs).toBeGreaterThan(86_000_000);
      const thrice = (rule) => times(3, async () => (await limiter.consume(rule, "newcomer")).allowed);
      expect(await thrice("r")).toEqual([true, true, false]);
      expect(await thrice("open")).toEqual([true, true, true]);
      expect(await thrice("closed")).toEqual([false, false, false]);
    }
  });

  test.for(["volatile-lru", "allkeys-random"])(
    "under %s, the log and the health route say that it evicts",
    async (policy) => {
      const server = await startRedis();
      const { limiter, logs } = redisLimiter(server.url, rules);
      const health = await healthOf(limiter);
      await limiter.consume("r", "k");
      await leaveLittleRoom(server, policy);
      expect(await health()).toEqual({ status: "ok" });
      await times(10, (round) => flood(limiter, round));
      await until(async () => (await health()).causes.includes("evicting"), "the health route");
      expect(logs.filter((line) => line.includes("evicting"))).toEqual([expect.stringContaining(policy)]);

      await server.call("config", "set", "maxmemory", 0);
      await server.call("config", "set", "maxmemory-policy", "noeviction");
      await until(async () => (await health()).status === "ok", "the trouble to end");
    },
  );

  test("under the permissions of 0.1.0 limiting works, and one line says that evictions go unseen", async () => {
    const server = await startRedis([RELEASE_USER]);
    const { limiter, logs } = redisLimiter(asUser(server.url), rules);
    expect(await times(3, () => limiter.consume("r", "k"))).toMatchObject(
      [true, true, false].map((allowed) => ({ allowed, degraded: false })),
    );
    expect(logs).toEqual([expect.stringContaining("+info")]);
    expect(await (await healthOf(limiter))()).toEqual({ status: "ok" });
  });
});
