import { describe, expect, test } from "vitest";
import { freePort } from "../support/http.js";
import { times } from "../support/limiter.js";
import {
  clusterClients,
  clusterUrl,
  olderClusterClients,
  olderSentinelClients,
  sentinelClients,
  sentinelUrl,
  singleClients,
} from "../support/redis-clients.js";
import {
  addReplica,
  asUser,
  DOCUMENTED_USER,
  forThisTest,
  makeCluster,
  makeSentinelSet,
  noRedis,
  redisLimiter,
  relayTo,
  startRedis,
  until,
} from "../support/redis.js";

const rules = { r: { limit: 100, window: "1h" } };
const throughSentinel = [sentinelUrl, ...sentinelClients, ...olderSentinelClients];

/** One instance for each client, which has spent 1 of the same key. */
async function fleetOn(servers, clients) {
  const fleet = [];
  for (const { name, connect } of clients) {
    const instance = { name, ...redisLimiter(await connect(servers), rules, { timeout: 500 }) };
    await instance.recovery("r", "k");
    fleet.push(instance);
  }
  for (const { limiter } of fleet) await limiter.consume("r", "k");
  return fleet;
}

const replicated = (master) => until(async () => (await master.call("wait", 1, 100)) === 1, "replication");

/** A charge on the promoted replica alone shows which instances have moved to it. */
async function expectAllToFollow(fleet, replica) {
  await until(async () => (await replica.call("role"))[0] === "master", "the promotion");
  const { limiter, recovery, left } = redisLimiter(replica.url, rules, { timeout: 500 });
  await recovery("r", "k");
  await limiter.consume("r", "k", { cost: 50 });
  const expected = await left("r", "k");
  const stragglers = async () => {
    const answers = await Promise.all(fleet.map((each) => each.limiter.peek("r", "k", { cost: 0 })));
    return fleet.filter((_, i) => answers[i].degraded || answers[i].remaining !== expected).map(({ name }) => name);
  };
  await expect.poll(stragglers, { timeout: 30_000 }).toEqual([]);
}

test.skipIf(noRedis)("a URL leaves a frozen server once its address leads to another", async () => {
  const [old, promoted] = [await startRedis(), await startRedis()];
  const address = { port: old.port };
  const fleet = await fleetOn(await relayTo(address), singleClients.slice(0, 1));
  old.freeze();
  address.port = promoted.port;
  await expectAllToFollow(fleet, promoted);
});

describe.skipIf(noRedis)("with Sentinel", () => {
  test("every client leaves a frozen master for its promoted replica", async () => {
    const set = await forThisTest(makeSentinelSet());
    const fleet = await fleetOn(set, throughSentinel);
    await replicated(set.master);
    set.master.freeze();
    await expectAllToFollow(fleet, set.replica);
  });

  test("every client follows a manual failover, though the old master goes on taking writes", async () => {
    const set = await forThisTest(makeSentinelSet());
    const fleet = await fleetOn(set, throughSentinel);
    // Sentinel would otherwise demote the old master after some ten seconds, and drop its clients.
    await set.master.call("acl", "setuser", "default", "-slaveof", "-replicaof");
    await set.sentinel.call("sentinel", "failover", "main");
    await expectAllToFollow(fleet, set.replica);
    expect((await set.master.call("role"))[0]).toBe("master");
  });

  test("closing your ioredis client leaves no connection of the limiter's open", async () => {
    const set = await forThisTest(makeSentinelSet());
    const client = sentinelClients[0].connect(set);
    const connections = async () => (await set.master.call("client", "list")).match(/name=app /g)?.length ?? 0;
    client.options.connectionName = "app";
    await redisLimiter(client, rules).limiter.consume("r", "k");
    await expect.poll(connections, { timeout: 10_000 }).toBe(2);
    await client.quit();
    await expect.poll(connections, { timeout: 10_000 }).toBe(0);
  });

  test("a URL passes over a Sentinel that is gone, and carries passwords and a database", async () => {
    const { sentinel, master } = await forThisTest(makeSentinelSet({ settings: [DOCUMENTED_USER] }));
    const urlOf = (name, ...ports) =>
      asUser(`redis+sentinel://${ports.map((port) => `127.0.0.1:${port}`)}/${name}/3?sentinelPassword=other`);
    const consumeOn = (url) => redisLimiter(url, rules).limiter.consume("r", "k");
    await expect(consumeOn(sentinel.url)).rejects.toThrow("redis+sentinel://");

    await sentinel.call("acl", "setuser", "default", ">other");
    await expect(consumeOn(urlOf("mian", sentinel.port))).rejects.toThrow("master's name");
    const { limiter, logs } = redisLimiter(urlOf("main", await freePort(), sentinel.port), rules);
    expect(await times(2, async () => (await limiter.consume("r", "k")).remaining)).toEqual([99, 98]);
    expect([await master.call("info", "keyspace"), logs]).toEqual([expect.stringContaining("db3:"), []]);
  });
});

test.skipIf(noRedis)("on Cluster, every client leaves a frozen master for its promoted replica", async () => {
  const settings = ["cluster-node-timeout 1500", "repl-diskless-sync-delay 0"];
  const cluster = await forThisTest(makeCluster({ settings }));
  await redisLimiter(cluster.nodes[0].url, rules).limiter.consume("r", "k");
  const keys = await Promise.all(cluster.nodes.map((node) => node.call("keys", "*:r:*")));
  const owner = cluster.nodes[keys.findIndex((found) => found.length > 0)];
  const replica = await addReplica(cluster, owner);

  // The frozen node is also the only one that the clients were told of.
  const fleet = await fleetOn({ nodes: [owner] }, [clusterUrl, ...clusterClients, ...olderClusterClients]);
  await replicated(owner);
  owner.freeze();
  await expectAllToFollow(fleet, replica);
  await owner.kill();
});
