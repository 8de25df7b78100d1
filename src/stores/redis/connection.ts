import { Redis } from "ioredis";
import { messageOf, TidegateError } from "../../errors.js";
import type { Reply } from "./batch.js";
import type { Script } from "./script.js";

interface Emitter {
  on(event: "error" | "ready", listener: (error: Error) => void): unknown;
  off(event: "error" | "ready", listener: (error: Error) => void): unknown;
}

interface IoRedisClient extends Emitter {
  readonly status: string;
  readonly isCluster?: boolean;
  connect(): Promise<unknown>;
  evalsha(sha: string, keyCount: number, args: string[]): Promise<Reply>;
  eval(source: string, keyCount: number, args: string[]): Promise<Reply>;
}

interface NodeRedisClient extends Emitter {
  readonly isOpen: boolean;
  readonly isReady?: boolean;
  evalSha(sha: string, options: { keys: string[]; arguments: string[] }): Promise<Reply>;
  eval(source: string, options: { keys: string[]; arguments: string[] }): Promise<Reply>;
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

/** A client's error, without the command's arguments: they may hold the password. */
export function withoutArguments(error: Error): Error {
  return new Error(error.message.replace(/,? with args beginning with[^]*/, ".").slice(0, 200));
}

export function setUpErrorFor({ message }: Error): TidegateError | undefined {
  const advice = SET_UP_FAULTS.find(([pattern]) => pattern.test(message))?.[1];
  return advice === undefined
    ? undefined
    : new TidegateError("TG_REDIS_SETUP", `Redis refused the limiter: ${message} ${advice}`);
}

/** Whether the server said that it would not run a script, which is then known to have done nothing. */
export function wasRefused(error: unknown): boolean {
  return /\b(OOM|READONLY|LOADING|BUSY|CLUSTERDOWN|TRYAGAIN|MASTERDOWN|MISCONF|NOREPLICAS)\b/.test(messageOf(error));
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

  /** Sends the source if asked, or if the server lacks it, which reaches the right node of a Cluster too. */
  run({ sha, source }: Script, keys: string[], args: string[], withSource: boolean): Promise<Reply> {
    const { client } = this;
    const call = (byHash: boolean): Promise<Reply> =>
      "status" in client
        ? client[byHash ? "evalsha" : "eval"](byHash ? sha : source, keys.length, keys.concat(args))
        : client[byHash ? "evalSha" : "eval"](byHash ? sha : source, { keys, arguments: args });
    return call(!withSource).catch((error: unknown) => {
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
