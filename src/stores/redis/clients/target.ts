import type { Cluster, Redis } from "ioredis";
import { TidegateError } from "../../../errors.js";
import { badTarget, parseUrl } from "../url.js";
import type { Driver } from "./driver.js";
import { ioredisDriver } from "./ioredis.js";
import { type NodeRedisClient, nodeRedisDriver } from "./node-redis.js";
import { ownDriver } from "./own.js";

/** An ioredis or node-redis client: single, Sentinel or Cluster. */
export type RedisClient =
  { readonly status: string; evalsha: unknown } | { readonly isOpen: boolean; evalSha: unknown };

/** Checks what `redisStore` was given, and returns the way to open it. */
export function openerOf(target: string | RedisClient): () => Driver {
  if (typeof target === "string") {
    const address = parseUrl(target);
    return () => ownDriver(address);
  }
  const { evalsha, evalSha, status, isOpen } = Object(target) as Record<string, unknown>;
  if (typeof evalsha !== "function" && typeof evalSha !== "function") throw badTarget();
  if (typeof status === "string") return () => ioredisDriver(target as Redis | Cluster);
  if (typeof isOpen === "boolean") return () => nodeRedisDriver(target as NodeRedisClient);
  throw new TidegateError(
    "TG_REDIS_SETUP",
    "redisStore cannot use this client. Give it the server's redis:// or rediss:// URL, which Upstash has too, or a client of ioredis 5 or node-redis 4 or later. In place of client.legacy(), pass the client itself.",
  );
}
