import { describe, expect, test } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { redisStore } from "../../src/redis.ts";
import { transactionalStore } from "../../src/stores.ts";
import { storeContract } from "../../src/testing.ts";
import { mapDatabase, mapStore, randomDelay } from "../support/map-store.js";
import { clusterClients, configuredClients, singleClients } from "../support/redis-clients.js";
import { makeCluster, noRedis, shared } from "../support/redis.js";

const check = (name, run) => test(name, () => expect(run()).resolves.toBeUndefined());
const onRedis = (clients, servers) =>
  describe.for(clients)("$name", ({ connect }) =>
    storeContract(check, async () => redisStore(await connect(servers), { timeout: 5000 })),
  );

describe("memory", () => storeContract(check, memoryStore));
describe("a Map with random delays", () => {
  const database = mapDatabase();
  storeContract(check, () => transactionalStore(database));
});
describe.skipIf(noRedis)("one Redis", () => onRedis([...singleClients, ...configuredClients], shared()));
describe.skipIf(noRedis)("a Cluster", () => onRedis(clusterClients, shared(makeCluster)));

/** The Map store, with a fault in its `run` or its `transact`. */
const withRun = (fault) => () => {
  const store = mapStore();
  return { ...store, run: (operation, time) => fault(operation, (changed) => store.run(changed, time)) };
};
const withTransact = (fault) => () => {
  const { transact } = mapDatabase();
  return transactionalStore({ transact: (keys, step) => fault(keys, step, transact) });
};
const withRule = (change) =>
  withRun((operation, run) =>
    run(
      JSON.parse(JSON.stringify(operation), (name, value) =>
        name === "rule" ? { ...value, ...change(value) } : value,
      ),
    ),
  );
const runsAs = (from, to) => withRule(({ algorithm }) => (algorithm === from ? { algorithm: to } : {}));

const unlockedRows = new Map();

const BREAKAGES = {
  "runs a sliding window as a fixed one": runsAs("sliding-window", "fixed-window"),
  "runs a bucket as a fixed window": runsAs("token-bucket", "fixed-window"),
  "runs a calendar as a fixed window": runsAs("calendar", "fixed-window"),
  "runs concurrency as a fixed window": runsAs("concurrency", "fixed-window"),
  "runs a fixed window as a sliding one": runsAs("fixed-window", "sliding-window"),
  "mixes up rules": withRule(() => ({ id: "one" })),
  "enforces shadow rules": withRule(() => ({ shadow: false })),
  "knows no lockouts": withRule(() => ({ lockoutMs: 0 })),
  "takes claims one by one": withRun(async (operation, run) =>
    operation.claims
      ? (await Promise.all(operation.claims.map((claim) => run({ ...operation, claims: [claim] })))).flat()
      : run(operation),
  ),
  "charges a trial": withRun((operation, run) => run({ ...operation, mode: operation.mode && "whole" })),
  "reads in place of a reset": withRun((operation, run) =>
    run(operation.budget ? { ...operation, kind: "read" } : operation),
  ),
  "refunds nothing": withRun((operation, run) =>
    run(operation.kind === "settle" ? { ...operation, cost: operation.claim.cost } : operation),
  ),
  "never recounts a lease": withRun((operation, run) =>
    run(operation.kind === "renew" ? { ...operation, mode: "extend" } : operation),
  ),
  "lets calls overtake each other": withRun((operation, run) => randomDelay().then(() => run(operation))),
  "changes what it is given": withRun((operation, run) => run(Object.assign(operation, { seen: true }))),
  "writes only the first row": withTransact((keys, step, transact) =>
    transact(keys, (values) => step(values).slice(0, 1)),
  ),
  "never overwrites a row": withTransact((keys, step, transact) =>
    transact(keys, (values) => step(values).filter(({ key }) => !values.has(key))),
  ),
  "has a clock that stands still": withTransact((keys, step, transact) =>
    transact(keys, (values) => step(values, Date.UTC(2027, 0))),
  ),
  "has a clock in seconds": withTransact((keys, step, transact) =>
    transact(keys, (values) => step(values, Math.floor(Date.now() / 1000))),
  ),
  "locks no rows": () => transactionalStore(mapDatabase(unlockedRows)),
};

test.for(Object.keys(BREAKAGES))("the contract catches a store that %s", async (name) => {
  const checks = [];
  storeContract((_, run) => checks.push(run), BREAKAGES[name]);
  await expect(Promise.all(checks.map((run) => run()))).rejects.toThrow(
    name.startsWith("changes") ? "not extensible" : expect.objectContaining({ code: "ERR_ASSERTION" }),
  );
});
