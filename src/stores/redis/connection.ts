import { Redis } from "ioredis";
import { messageOf, TidegateError } from "../../errors.js";
import type { Script } from "./script.js";

interface Emitter {
  on(event: "error" | "ready", listener: (error: Error) => void): unknown;
  off(event: "error" | "ready", listener: (error: Error) => void): unknown;
}

interface IoRedisClient extends Emitter {
  readonly status: string;
  readonly isCluster?: boolean;
  connect(): Promise<unknown>;
  evalsha(sha: string, keyCount: number, args: string[]): Promise<unknown>;
  eval(source: string, keyCount: number, args: string[]): Promise<unknown>;
}

interface NodeRedisClient extends Emitter {
  readonly isOpen: boolean;
  readonly isReady?: boolean;
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
  eval(source: string, options: { keys: string[]; arguments: string[] }): Promise<unknown>;
}

/** An ioredis or node-redis client: single, Sentinel or Cluster. */
export type RedisClient =
  { readonly status: string; evalsha: unknown } | { readonly isOpen: boolean; evalSha: unknown };

/** Faults that no waiting will mend. */
const SET_UP_FAULTS: readonly (readonly [RegExp, string])[] = [
  [/WRONGPASS|NOAUTH|AUTH <password>|invalid password/i, "Check the user name and password."],
  [
    /NOPERM|unknown command|can't run this command|ACL failure|no permissions/i,
    "Allow the commands and keys that docs/redis.md lists.",
  ],
  [/^(CROSSSLOT|MOVED)/, "This is a Cluster node: give redisStore a Cluster client."],
  [
    /certificate|wrong version number/i,
    "Check that the server speaks TLS, and that NODE_EXTRA_CA_CERTS names its authority.",
  ],
  [/DB index is out of range/, "Check the database number in the URL."],
];

export function setUpErrorFor(error: Error): TidegateError | undefined {
  const advice = SET_UP_FAULTS.find(([pattern]) => pattern.test(error.message))?.[1];
  // The cause is left out, as a client's error may quote the password that it sent.
  return advice === undefined
    ? undefined
    : new TidegateError("TG_REDIS_SETUP", `Redis refused the limiter: ${error.message.slice(0, 200)} ${advice}`);
}

export function checkTarget(target: string | RedisClient): void {
  const valid =
    typeof target === "string"
      ? /^rediss?:\/\/[^/?#]+(\/\d*)?(\?.*)?$/.test(target) && URL.canParse(target)
      : ["evalsha", "evalSha"].some(
          (name) => typeof (target as Record<string, unknown> | undefined)?.[name] === "function",
        );
  if (valid) return;
  throw new TidegateError(
    "TG_BAD_OPTION",
    "redisStore takes an ioredis or node-redis client, or a URL such as redis://:password@host:6379/0 (rediss:// for TLS). Percent-encode the password.",
  );
}

function connect(url: string): Redis {
  return new Redis(url, {
    // A command that cannot go now must not go later, or twice.
    enableOfflineQueue: false,
    autoResendUnfulfilledCommands: false,
    maxRetriesPerRequest: 0,
    // The store's own probe is the readiness check, and needs no further permission.
    enableReadyCheck: false,
    disconnectTimeout: 0,
    retryStrategy: (attempt) => Math.min(attempt * 50, 500),
    // After a failover, the same host name leads to the new master.
    reconnectOnError: (error) => error.message.includes("READONLY"),
    ...(url.startsWith("rediss:") &&
      !/^[\d.]+$|:/.test(new URL(url).hostname) && { tls: { servername: new URL(url).hostname } }),
  });
}

/** One face for both clients. It closes only a client that it made. */
export class Connection {
  readonly cluster: boolean;
  /** Why the client is not ready, if it has said. */
  lastError: Error | undefined;
  private readonly client: IoRedisClient | NodeRedisClient;
  private readonly own: Redis | undefined;

  constructor(
    target: string | RedisClient,
    private readonly onChange: () => void,
  ) {
    this.own = typeof target === "string" ? connect(target) : undefined;
    const client = (this.own ?? target) as IoRedisClient | NodeRedisClient;
    this.client = client;
    this.cluster = "status" in client ? client.isCluster === true : "masters" in client;
    client.on("error", this.onError);
    client.on("ready", this.onReady);
    // A lazy client connects on its first command, and we send none until it is ready.
    if ("status" in client && client.status === "wait") client.connect().catch(this.onError);
    if ("status" in client && client.status === "reconnecting")
      this.lastError = new Error("The client is reconnecting");
  }

  get ready(): boolean {
    const { client } = this;
    // ioredis goes on in database 0 when it cannot select the one it was given.
    if (this.own && this.lastError?.message.includes("DB index")) return false;
    return "status" in client ? client.status === "ready" : (client.isReady ?? client.isOpen);
  }

  /** Sends the source only when the server lacks it, which reaches the right node of a Cluster too. */
  run({ sha, source }: Script, keys: string[], args: string[]): Promise<unknown> {
    const { client } = this;
    const call = (byHash: boolean): Promise<unknown> =>
      "status" in client
        ? client[byHash ? "evalsha" : "eval"](byHash ? sha : source, keys.length, keys.concat(args))
        : client[byHash ? "evalSha" : "eval"](byHash ? sha : source, { keys, arguments: args });
    return call(true).catch((error: unknown) => {
      if (messageOf(error).includes("NOSCRIPT")) return call(false);
      throw error;
    });
  }

  /** Drops a connection of our own that has gone silent, as one to a vanished host would for many minutes. */
  recycle(): void {
    if (this.own?.status === "ready" || this.own?.status === "connect") this.own.disconnect(true);
  }

  close(): void {
    this.client.off("ready", this.onReady);
    if (this.own) this.own.disconnect();
    else this.client.off("error", this.onError);
  }

  private readonly onError = (error: Error): void => {
    // A failure to connect to each of a host's addresses has no message of its own.
    this.lastError = error instanceof AggregateError && error.errors[0] instanceof Error ? error.errors[0] : error;
    this.onChange();
  };

  private readonly onReady = (): void => {
    if (this.ready) this.lastError = undefined;
    this.onChange();
  };
}
