export type { RedisClient } from "./stores/redis/connection.js";
export { redisStore, type RedisStoreOptions } from "./stores/redis/store.js";
