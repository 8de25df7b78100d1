import { messageOf } from "../../errors.js";

// SQLite's primary result codes.
const BUSY = 5;
const IOERR = 10;
const CORRUPT = 11;
const FULL = 13;
const PROTOCOL = 15;
const NOTADB = 26;

/** An extended result code has the primary one in its low byte. */
const codeOf = (error: unknown): number => ((error as { rawCode?: number }).rawCode ?? 0) % 256;

/** Another connection has the lock. */
export function isBusy(error: unknown): boolean {
  return [BUSY, PROTOCOL].includes(codeOf(error));
}

/** The file may serve later, with no change to the set-up. */
export function mayPass(error: unknown): boolean {
  const { code = "" } = error as NodeJS.ErrnoException;
  return isBusy(error) || [IOERR, FULL].includes(codeOf(error)) || ["ENOSPC", "EDQUOT"].includes(code);
}

/** The cause and the fix. */
export function explain(error: unknown, path: string): string {
  const cause = messageOf(error);
  if (mayPass(error)) return `${path} cannot be read or written, as on a full disk: ${cause}`;
  if ([CORRUPT, NOTADB].includes(codeOf(error)))
    return `${path} is damaged, or is no database (${cause}). Give another path, or move it away to start afresh.`;
  if (error instanceof WrongFile) return `${path} ${cause}`;
  return `${path} cannot be used (${cause}). Its folder must exist, and this user must be able to write to both.`;
}

/** A file that must be left as it is. The message follows its path. */
export class WrongFile extends Error {}
