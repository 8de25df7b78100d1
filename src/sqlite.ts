export { sqliteStore, type SqliteStoreOptions } from "./stores/sqlite/store.js";
