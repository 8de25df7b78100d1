import { checkOptionNames } from "../../errors.js";
import type { Store } from "../contract.js";
import { checkForce } from "../force.js";
import { type SharedStoreOptions, timeoutOf } from "../options.js";
import { transactionalStore } from "../transactional/store.js";
import { checkTarget, type PostgresPool } from "./connections.js";
import { PostgresDatabase } from "./database.js";
import { tableNameOf } from "./table.js";

export interface PostgresStoreOptions extends SharedStoreOptions {
  /** Starts the table's name, which ends in `counts`. Default `tidegate_`. */
  prefix?: string | undefined;
}

/** Shares counts through PostgreSQL. A pool that you pass is never closed. */
export function postgresStore(urlOrPool: string | PostgresPool, options: PostgresStoreOptions = {}): Store {
  checkTarget(urlOrPool);
  checkOptionNames("postgresStore", options, ["prefix", "timeout", "secret"]);
  const { prefix = "tidegate_", ...shared } = options;
  const database = new PostgresDatabase(urlOrPool, tableNameOf(prefix), timeoutOf(shared));
  const store = transactionalStore(database, shared);
  return {
    ...store,
    name: "PostgreSQL",
    clear(rules, force) {
      checkForce("PostgreSQL", force);
      return store.clear!(rules, force);
    },
  };
}
