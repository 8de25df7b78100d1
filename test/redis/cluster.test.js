import { Cluster } from "ioredis";
import { createCluster } from "redis";
import { describe, expect, test } from "vitest";
import { atOnce, tally, times } from "../support/limiter.js";
import { clusterUrl, ioredis, nodeRedis, olderClusterClients, singleClients } from "../support/redis-clients.js";
import {
  asUser,
  DOCUMENTED_USER,
  forThisTest,
  freshPrefix,
  makeCluster,
  noRedis,
  redisLimiter,
  shared,
  until,
} from "../support/redis.js";

const rules = {
  all: { limit: 1000, window: "1h", key: [] },
  r: { limit: 2, window: "1h", lockout: "1h" },
  jobs: { algorithm: "concurrency", limit: 1 },
};
const KEYS = 40;
const setUpError = (advice) => ({ code: "TG_REDIS_SETUP", message: expect.stringContaining(advice) });

/** Two instances ask for keys of many tags, each along with a rule for everyone. */
async function expectExact(makeTarget, prefix = `tidegate:${freshPrefix()}`) {
  const both = await times(2, async () => redisLimiter(await makeTarget(), rules, { prefix }));
  const rounds = await times(4, (round) =>
    atOnce(KEYS, (key) => both[round % 2].limiter.consume([{ rule: "all" }, { rule: "r", key }])),
  );
  expect(rounds.map((round) => tally(round.map(({ allowed }) => allowed)))).toEqual([
    { true: KEYS },
    { true: KEYS },
    { false: KEYS },
    { false: KEYS },
  ]);
  expect(both.flatMap(({ logs }) => logs)).toEqual([]);
}

describe.skipIf(noRedis)("on a Cluster of three", () => {
  const cluster = shared(() => makeCluster({ settings: [DOCUMENTED_USER, "user blind on >pw ~* +@all -cluster"] }));
  const user = { username: "tidegate", password: "PASSWORD" };

  test.for([clusterUrl, ...olderClusterClients])("$name is exact", ({ connect }) =>
    expectExact(() => connect(cluster)),
  );

  test.for([
    ["a URL", ({ url }) => asUser(url)],
    ["ioredis", ({ host, port }) => ioredis(new Cluster([{ host, port }], { redisOptions: user }))],
    ["node-redis", ({ url }) => nodeRedis(createCluster({ rootNodes: [{ url }], defaults: user }))],
  ])("the permissions in the docs are enough for %s", ([, connect]) => expectExact(() => connect(cluster.nodes[1])));

  test.for([
    ...singleClients.slice(1),
    { name: "a user who may not list the nodes", connect: ({ url }) => url.replace("//", "//blind:pw@") },
  ])("one node, reached by $name, is a set-up error for every key", async ({ connect }) => {
    for (const node of cluster.nodes) {
      const { limiter } = redisLimiter(await connect(node), rules);
      for (let key = 0; key < KEYS; key++)
        await expect(limiter.consume("r", key)).rejects.toMatchObject(setUpError("Cluster client"));
    }
  });

  test("a database number is a set-up error", async () => {
    const { limiter } = redisLimiter(`${cluster.nodes[0].url}/1`, rules);
    await expect(limiter.consume("r", "k")).rejects.toMatchObject(setUpError("database number"));
  });
});

describe.skipIf(noRedis)("on a Cluster of one shard", () => {
  const cluster = shared(() => makeCluster({ masters: 1 }));

  test.for(singleClients)("$name is exact", ({ connect }) => expectExact(() => connect(cluster.nodes[0])));
});

test.skipIf(noRedis)("a Cluster that was absent at start-up is found, and jobs from before end", async () => {
  const { nodes } = await forThisTest(makeCluster());
  await nodes[0].kill();
  const { limiter, left, recovery } = redisLimiter(nodes[0].url, rules);
  const jobs = await atOnce(KEYS, (key) => limiter.reserve("jobs", key));
  expect(jobs).toMatchObject(Array(KEYS).fill({ allowed: true, degraded: true }));

  await nodes[0].start();
  for (let key = 0; key < KEYS; key++) await recovery("jobs", key);
  const leftOnAll = async (count) => (await atOnce(KEYS, (key) => left("jobs", key))).every((each) => each === count);
  await until(() => leftOnAll(0), "the leases to be stored");
  await Promise.all(jobs.map((job) => job.settle()));
  expect(await leftOnAll(1)).toBe(true);
});
