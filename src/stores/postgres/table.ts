import pg from "pg";
import { TidegateError } from "../../errors.js";
import type { Session } from "./connections.js";
import { codeOf } from "./failures.js";

const FORMAT_VERSION = 1;
/**
 * The version is in a column's name. So it survives any dump, and once a newer version has converted the table, an
 * instance that is still running cannot write to it.
 */
export const VALUE = `value_v${FORMAT_VERSION}`;
const COLUMNS = `expires_at bigint, key text, ${VALUE} text`;

const NAME_ENDING = "counts";
/** PostgreSQL cuts names to 63 bytes in silence, which would join two services' counts. */
const MAX_PREFIX_BYTES = 63 - NAME_ENDING.length;

/** How CREATE fails when another instance was quicker. */
const ALREADY_MADE = ["42P07", "42710", "23505"];

/** Quoted, for use in SQL. */
export function tableNameOf(prefix: string): string {
  if (typeof prefix === "string" && !prefix.includes("\0") && Buffer.byteLength(prefix) <= MAX_PREFIX_BYTES)
    return pg.escapeIdentifier(prefix + NAME_ENDING);
  throw new TidegateError("TG_BAD_OPTION", `"prefix" must be text of at most ${MAX_PREFIX_BYTES} bytes, with no NUL.`);
}

/** In the order of their names. `undefined` if there is no such table. */
async function columnsOf(session: Session, table: string): Promise<string | undefined> {
  const [found] = await session.send<{ columns: string }>(`
    SELECT array_to_string(ARRAY(
      SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute
      WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped ORDER BY attname
    ), ', ') AS columns
    FROM pg_class WHERE oid = to_regclass(${pg.escapeLiteral(table)})`);
  return found?.columns;
}

/** Statements that are sent together are one transaction, so no lock waits on this process. */
async function create(session: Session, table: string): Promise<void> {
  try {
    await session.send(`
      CREATE TABLE ${table} (key text COLLATE "C" PRIMARY KEY, ${VALUE} text NOT NULL, expires_at bigint NOT NULL)
        WITH (fillfactor = 70);
      CREATE INDEX ON ${table} (expires_at)`);
  } catch (error) {
    if (!ALREADY_MADE.includes(codeOf(error))) throw error;
  }
}

/** Makes the table if there is none, and refuses one that is not of this format. */
export async function ensureTable(session: Session, table: string): Promise<void> {
  let columns = await columnsOf(session, table);
  if (columns === undefined) {
    await create(session, table);
    columns = await columnsOf(session, table);
  }
  if (columns === COLUMNS) return;
  const version = Number(/\bvalue_v(\d+) /.exec(columns ?? "")?.[1]);
  throw new TidegateError(
    "TG_POSTGRES_SETUP",
    version > FORMAT_VERSION
      ? `The table ${table} has format ${version}, and this Tidegate knows only format ${FORMAT_VERSION}. Upgrade Tidegate, or choose another "prefix".`
      : `The database already has a ${table} that is not Tidegate's table. Choose another "prefix".`,
  );
}
