export type { RedisClient } from "./stores/redis/clients/target.js";
export { redisStore, type RedisStoreOptions } from "./stores/redis/store.js";
