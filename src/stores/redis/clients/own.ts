import { Cluster, Command, Redis } from "ioredis";
import { messageOf } from "../../../errors.js";
import { backgroundTimeout } from "../../../runtime.js";
import type { Address } from "../url.js";
import type { Driver } from "./driver.js";
import { ioredisBasics } from "./ioredis.js";
import { SENTINEL_PATIENCE } from "./sentinel-watch.js";

const NODE_PATIENCE_MS = 1000;

const retryDelay = (attempt: number): number => Math.min(attempt * 50, 500);

/** The store's own probe is the readiness check, and needs no further permission. */
const PLAIN = { enableReadyCheck: false, disconnectTimeout: 0 } as const;

/** A connection of our own: to one server, or to the master that the Sentinels name. */
export function ownDriver({ url, options }: Address): Driver {
  const client = new Redis(url, {
    ...PLAIN,
    ...SENTINEL_PATIENCE,
    // A command that cannot go now must not go later, or twice.
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    retryStrategy: retryDelay,
    // After a failover, the same host name leads to the new master.
    reconnectOnError: (error) => error.message.includes("READONLY"),
    ...options,
  });
  return {
    ...ioredisBasics(client),
    isOwn: true,
    sendsOnce: client.options.autoResendUnfulfilledCommands === false,
    findMaster() {
      if (client.status === "ready" || client.status === "connect") client.disconnect(true);
    },
    wholeCluster: async () => ((await hasOtherNodes(client)) ? ownCluster(client) : undefined),
    close() {
      client.disconnect();
    },
  };
}

/** A lone node may not know the address that reaches it, and a proxy or an ACL may refuse the question. */
async function hasOtherNodes(client: Redis): Promise<boolean> {
  try {
    const ranges = await client.cluster("SLOTS");
    return new Set(ranges.flatMap(([, , ...nodes]) => nodes.map(([host, port]) => `${host}:${port}`))).size > 1;
  } catch (error) {
    if (/^(ERR|NOPERM)/.test(messageOf(error))) return false;
    throw error;
  }
}

/** A node's address may stay the same while the machine behind it changes. Any answer will do, also a refusal. */
function dropIfSilent(node: Redis): void {
  const timer = backgroundTimeout(() => {
    node.disconnect();
  }, NODE_PATIENCE_MS);
  const keep = (): void => {
    clearTimeout(timer);
  };
  node.ping().then(keep, keep);
}

function ownCluster({ options: { host, port, username, password, tls, family, db } }: Redis): Driver {
  const cluster = new Cluster([{ host, port }], {
    enableReadyCheck: false,
    clusterRetryStrategy: retryDelay,
    // A certificate names the host, and not its address.
    dnsLookup(name, found) {
      found(null, name);
    },
    redisOptions: { ...PLAIN, username, password, tls, family, db },
  });
  return {
    ...ioredisBasics(cluster),
    isOwn: true,
    findMaster(key) {
      if (cluster.status !== "ready") return;
      const silent = cluster.slots[new Command("get", [key]).getSlot()]?.[0];
      const node = cluster.nodes().find(({ options }) => `${options.host}:${options.port}` === silent);
      if (node) dropIfSilent(node);
      cluster.refreshSlotsCache();
    },
    close() {
      cluster.disconnect();
    },
  };
}
