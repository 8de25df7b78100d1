import type { Cluster, Redis } from "ioredis";
import type { Reply } from "../script.js";
import type { Driver } from "./driver.js";
import { SentinelWatch } from "./sentinel-watch.js";

/** What all ioredis clients have in common, ours too. */
export function ioredisBasics(client: Redis | Cluster): Driver {
  return {
    events: client,
    isCluster: client.isCluster,
    isOwn: false,
    isReady: () => client.status === "ready",
    isReconnecting: () => client.status === "reconnecting",
    evaluate: (command, script, keys, args) =>
      client[command](script, keys.length, keys.concat(args)) as Promise<Reply>,
  };
}

const isCluster = (client: Redis | Cluster): client is Cluster => client.isCluster;

/** For a client of the user's. */
export function ioredisDriver(client: Redis | Cluster): Driver {
  // A lazy client connects on its first command, and we send none until it is ready. It emits its failures too.
  if (client.status === "wait") client.connect().catch(() => undefined);
  const basics = ioredisBasics(client);
  if (isCluster(client)) {
    return {
      ...basics,
      findMaster() {
        if (client.status === "ready") client.refreshSlotsCache();
      },
    };
  }
  if (!client.options.sentinels || client.options.role !== "master") return basics;
  const watch = new SentinelWatch(client);
  return { ...basics, findMaster: watch.askAgain, close: watch.close };
}
