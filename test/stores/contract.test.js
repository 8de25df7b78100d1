import { describe, expect, test } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { redisStore } from "../../src/redis.ts";
import { storeContract } from "../../src/testing.ts";
import { clusterClients, configuredClients, singleClients } from "../support/redis-clients.js";
import { makeCluster, noRedis, shared } from "../support/redis.js";

const check = (name, run) => test(name, () => expect(run()).resolves.toBeUndefined());
const onRedis = (clients, servers) =>
  describe.for(clients)("$name", ({ connect }) =>
    storeContract(check, async () => redisStore(await connect(servers), { timeout: 5000 })),
  );

describe("memory", () => storeContract(check, memoryStore));
describe.skipIf(noRedis)("one Redis", () => onRedis([...singleClients, ...configuredClients], shared()));
describe.skipIf(noRedis)("a Cluster", () => onRedis(clusterClients, shared(makeCluster)));

test("the contract catches a store that charges a denied request", async () => {
  const careless = () => {
    const store = memoryStore();
    const take = store.take.bind(store);
    return Object.assign(store, { take: (claims, ...rest) => claims.flatMap((claim) => take([claim], ...rest)) });
  };
  const checks = new Map();
  storeContract((name, run) => checks.set(name, run), careless);
  await expect(checks.get("fixed-window: a denial or a trial spends nothing under any rule")()).rejects.toThrow();
});
