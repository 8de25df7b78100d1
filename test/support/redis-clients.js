import { Cluster, Redis } from "ioredis";
import { onTestFinished } from "vitest";
import { createClient, createCluster, createSentinel } from "redis";

// Each client as a user would make it, on its defaults. It is closed when the test ends.

function ioredis(client) {
  onTestFinished(() => client.disconnect());
  return client.on("error", () => {});
}

async function nodeRedis(client, { wait = true } = {}) {
  onTestFinished(() => client.destroy());
  const connected = client.on("error", () => {}).connect();
  if (wait) await connected;
  else connected.catch(() => {});
  return client;
}

export const singleClients = [
  { name: "a URL", connect: ({ url }) => url },
  { name: "ioredis", connect: ({ url }) => ioredis(new Redis(url)) },
  { name: "node-redis", connect: ({ url }) => nodeRedis(createClient({ url }), { wait: false }) },
];

export const configuredClients = [
  {
    name: "a lazy ioredis with a key prefix",
    connect: ({ url }) =>
      ioredis(
        new Redis(url, { lazyConnect: true, keyPrefix: "app:", stringNumbers: true, enableAutoPipelining: true }),
      ),
  },
  {
    name: "node-redis on RESP2 with a key prefix",
    connect: ({ url }) => nodeRedis(createClient({ url, RESP: 2, keyPrefix: "app:" })),
  },
];

export const clusterClients = [
  {
    name: "an ioredis Cluster",
    connect: ({ nodes }) => ioredis(new Cluster(nodes.map(({ host, port }) => ({ host, port })))),
  },
  {
    name: "a node-redis Cluster",
    connect: ({ nodes }) => nodeRedis(createCluster({ rootNodes: nodes.map(({ url }) => ({ url })) })),
  },
];

export const sentinelClients = [
  {
    name: "ioredis with Sentinel",
    connect: ({ sentinel: { host, port } }) => ioredis(new Redis({ name: "main", sentinels: [{ host, port }] })),
  },
  {
    name: "node-redis with Sentinel",
    connect: ({ sentinel: { host, port } }) =>
      nodeRedis(createSentinel({ name: "main", sentinelRootNodes: [{ host, port }] })),
  },
];
