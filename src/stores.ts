export { NotRun } from "./stores/contract.js";
export type { SharedStoreOptions } from "./stores/options.js";
export type { Database, Row, Snapshot, Standing, Step } from "./stores/transactional/database.js";
export { transactionalStore } from "./stores/transactional/store.js";
