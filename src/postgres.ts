export type { PostgresPool } from "./stores/postgres/connections.js";
export { postgresStore, type PostgresStoreOptions } from "./stores/postgres/store.js";
