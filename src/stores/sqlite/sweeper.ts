import type Libsql from "libsql";
import type { Connection } from "./file.js";

const ROWS_PER_SWEEP = 512;
/** So that the sweep goes round faster than a flood can add rows. */
const ROWS_PER_NEW_KEY = 4;
const ROWS_PER_MS = 1;

/** Goes round the table a few rows at a time, and deletes the expired. An index of expiries would double each write. */
export class Sweeper {
  private readonly nextStretch: Libsql.Statement;
  private readonly remove: Libsql.Statement;
  private readonly moveOn: Libsql.Statement;
  private rowsOwed = 0;
  private sweptAt = 0;

  constructor(connection: Connection) {
    this.nextStretch = connection.prepare(`
      SELECT min(key) AS first, max(key) AS last, count(*) AS size
      FROM (SELECT key FROM entries WHERE key > (SELECT last_key FROM sweep) ORDER BY key LIMIT ?)`);
    this.remove = connection.prepare("DELETE FROM entries WHERE key BETWEEN ? AND ? AND expires <= ?");
    this.moveOn = connection.prepare("UPDATE sweep SET last_key = ?");
  }

  sweep(newKeys: number, now: number): void {
    this.rowsOwed += newKeys * ROWS_PER_NEW_KEY;
    if (this.rowsOwed + (now - this.sweptAt) * ROWS_PER_MS < ROWS_PER_SWEEP) return;
    const wanted = Math.max(ROWS_PER_SWEEP, this.rowsOwed);
    const { first, last, size } = this.nextStretch.get([wanted]) as { first: string; last: string; size: number };
    if (size > 0) this.remove.run([first, last, now]);
    this.moveOn.run([size < wanted ? "" : last]);
    this.rowsOwed = 0;
    this.sweptAt = now;
  }
}
