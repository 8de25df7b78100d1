import { describe, expect, test } from "vitest";
import { atOnce, HOUR, times } from "../support/limiter.js";
import { runModule } from "../support/process.js";
import { clusterClients } from "../support/redis-clients.js";
import { freshPrefix, makeCluster, noRedis, redisLimiter, shared } from "../support/redis.js";

const rules = {
  all: { key: [], algorithm: "calendar", period: "month", limit: 500 },
  user: { key: "user.id", limit: 12, window: "1h" },
  address: { algorithm: "token-bucket", limit: 1, burst: 90, window: "1h" },
};

/** Four processes, with clocks hours apart, each asking 1,000 times from a cold start. Returns the admitted numbers. */
async function race(target, prefix) {
  const admitted = await atOnce(4, (process) =>
    runModule(`
      import { Cluster } from "ioredis"; import { createLimiter } from "tidegate"; import { redisStore } from "tidegate/redis";
      const skew = ${(process - 2) * 5 * HOUR}, realNow = Date.now;
      Date.now = () => realNow() + skew;
      const target = ${target};
      const limiter = createLimiter({ rules: ${JSON.stringify(rules)} }, { store: redisStore(target, { prefix: "${prefix}", timeout: 5000 }), clock: Date.now });
      const ask = (i) => limiter.consume([{ rule: "all" }, { rule: "user", key: i % 50 }, { rule: "address", key: i % 7 }]);
      const decisions = await Promise.all(Array.from({ length: 1000 }, (_, i) => ask(i)));
      if (decisions.some((decision) => decision.degraded)) throw new Error("Degraded.");
      console.log(JSON.stringify(decisions.flatMap((decision, i) => (decision.allowed ? [i] : []))));
      await limiter.close();
      target.disconnect?.();`),
  );
  return admitted.flatMap((printed) => JSON.parse(printed));
}

function expectWithinLimits(admitted) {
  for (const [modulus, limit] of [
    [1, 500],
    [50, 12],
    [7, 90],
  ]) {
    for (let key = 0; key < modulus; key++)
      expect(admitted.filter((i) => i % modulus === key).length).toBeLessThanOrEqual(limit);
  }
}

describe.skipIf(noRedis)("four processes racing on overlapping claims", () => {
  const server = shared();
  const cluster = shared(makeCluster);

  test("admit exactly the limit on one server", async () => {
    const admitted = await race(JSON.stringify(server.url), freshPrefix());
    expectWithinLimits(admitted);
    expect(admitted).toHaveLength(500);
  });

  test("never admit more on a Cluster, keep no charge of a denial, and use all three masters", async () => {
    const prefix = freshPrefix();
    const admitted = await race(`new Cluster([{ host: "127.0.0.1", port: ${cluster.nodes[0].port} }])`, prefix);
    expectWithinLimits(admitted);
    expect(admitted.length).toBeGreaterThan(0);
    const { limiter, left } = redisLimiter(await clusterClients[0].connect(cluster), rules, { prefix });
    expect(await left("all")).toBe(500 - admitted.length);
    await atOnce(50, (user) => limiter.consume("user", user));
    for (const node of cluster.nodes) expect(await node.call("keys", "*:user:*")).not.toEqual([]);
  });

  test("a charge that is given back locks nobody out", async () => {
    const pair = {
      phone: { key: "body.phone", limit: 1, window: "1d" },
      address: { limit: 3, window: "1m", lockout: "1h" },
    };
    const { limiter, left } = redisLimiter(await clusterClients[0].connect(cluster), pair, { prefix: freshPrefix() });
    const ask = (phone) =>
      limiter.consume([
        { rule: "phone", key: phone },
        { rule: "address", key: "203.0.113.1" },
      ]);
    await ask("13800000000");
    await atOnce(6, () => ask("13800000000"));
    expect(await left("address", "203.0.113.1")).toBe(2);
    const waits = await times(3, async (i) => (await ask(`1390000000${i}`)).retryAfterMs);
    expect(waits).toEqual([0, 0, HOUR]);
  });
});
