import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { checkOptionNames, TidegateError } from "../../errors.js";
import type { Store } from "../contract.js";
import { maxKeysOf, type MemoryStoreOptions } from "../memory/store.js";
import { digesterOf, type SharedStoreOptions, timeoutOf } from "../options.js";
import { transactionalStore } from "../transactional/store.js";
import { MACHINE } from "./clock.js";
import { SqliteDatabase } from "./database.js";

export interface SqliteStoreOptions extends SharedStoreOptions, MemoryStoreOptions {}

function absolutePathOf(path: string | URL): string {
  if (path instanceof URL) return fileURLToPath(path);
  if (typeof path === "string" && path.trim() !== "" && path !== ":memory:") return resolve(path);
  throw new TidegateError("TG_BAD_OPTION", "sqliteStore takes the path of a file. For no file, use memoryStore().");
}

/** Keeps counts in a file, which the processes of one machine share. Throws if the file cannot be used. */
export function sqliteStore(path: string | URL, options: SqliteStoreOptions = {}): Store {
  checkOptionNames("sqliteStore", options, ["timeout", "secret", "maxKeys"]);
  const { timeout, secret } = options;
  // Every option is checked before a file is made.
  digesterOf(options);
  const settings = { timeoutMs: timeoutOf(options), maxKeys: maxKeysOf(options), machine: MACHINE };
  return transactionalStore(new SqliteDatabase(absolutePathOf(path), settings), { timeout, secret });
}
