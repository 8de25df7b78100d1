import { Cluster, Redis } from "ioredis";
import { Cluster as Cluster5, Redis as Redis5 } from "ioredis5";
import { onTestFinished } from "vitest";
import { createClient, createClientPool, createCluster, createSentinel } from "redis";
import * as redis4 from "redis4";
import * as redis5 from "redis5";

// Each client as a user would make it, on its defaults. It is closed when the test ends.

export function ioredis(client) {
  onTestFinished(() => client.disconnect());
  return client.on("error", () => {});
}

export async function nodeRedis(client, { wait = true } = {}) {
  onTestFinished(() => (client.destroy ? client.destroy() : client.disconnect()));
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

export const clusterUrl = { name: "a Cluster node's URL", connect: ({ nodes }) => nodes[0].url };

export const sentinelUrl = {
  name: "a Sentinel URL",
  connect: ({ sentinel: { host, port } }) => `redis+sentinel://${host}:${port}/main`,
};

export const otherSingleClients = [
  { name: "ioredis 5", connect: ({ url }) => ioredis(new Redis5(url)) },
  { name: "node-redis 4", connect: ({ url }) => nodeRedis(redis4.createClient({ url })) },
  {
    name: "node-redis 4 in legacyMode",
    connect: ({ url }) => nodeRedis(redis4.createClient({ url, legacyMode: true })),
  },
  { name: "node-redis 5", connect: ({ url }) => nodeRedis(redis5.createClient({ url })) },
  { name: "a node-redis pool", connect: ({ url }) => nodeRedis(createClientPool({ url })) },
];

export const olderClusterClients = [
  {
    name: "an ioredis 5 Cluster",
    connect: ({ nodes }) => ioredis(new Cluster5(nodes.map(({ host, port }) => ({ host, port })))),
  },
  ...Object.entries({ 4: redis4, 5: redis5 }).map(([version, library]) => ({
    name: `a node-redis ${version} Cluster`,
    connect: ({ nodes }) =>
      nodeRedis(library.createCluster({ rootNodes: nodes.map(({ url }) => ({ url })) }), { wait: false }),
  })),
];

export const olderSentinelClients = [
  {
    name: "ioredis 5 with Sentinel",
    connect: ({ sentinel: { host, port } }) => ioredis(new Redis5({ name: "main", sentinels: [{ host, port }] })),
  },
  {
    name: "node-redis 5 with Sentinel",
    connect: ({ sentinel: { host, port } }) =>
      nodeRedis(redis5.createSentinel({ name: "main", sentinelRootNodes: [{ host, port }] })),
  },
];
