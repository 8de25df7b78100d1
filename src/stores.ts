export { NotRun } from "./stores/contract.js";
export type { SharedStoreOptions } from "./stores/options.js";
export type { Database, Row, Standing, Step } from "./stores/transactional/database.js";
export { transactionalStore } from "./stores/transactional/store.js";
