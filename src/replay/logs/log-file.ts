import { createReadStream } from "node:fs";
import { pipeline, Readable } from "node:stream";
import { constants, createGunzip } from "node:zlib";

export const STANDARD_INPUT = "-";
const MAX_LINE_LENGTH = 131_072;
/** Stands for a line past the limit, which is not kept in memory. */
const OVERLONG = "(overlong)";

async function* bytesOf(file: string): AsyncGenerator<Buffer> {
  const source = (file === STANDARD_INPUT ? process.stdin : createReadStream(file))[
    Symbol.asyncIterator
  ]() as AsyncIterableIterator<Buffer>;
  const first = await source.next();
  if (first.done) return;
  const whole = async function* (): AsyncGenerator<Buffer> {
    yield first.value;
    yield* source;
  };
  // Rotated logs and pipes have no telling name, so gzip is known by its first bytes. One that is cut off gives what it has.
  const isGzip = first.value[0] === 0x1f && first.value[1] === 0x8b;
  yield* isGzip
    ? pipeline(Readable.from(whole()), createGunzip({ finishFlush: constants.Z_SYNC_FLUSH }), () => undefined)
    : whole();
}

/** The lines of a log, some hundreds at a time. Each byte is one character, so no byte can be invalid. */
export async function* linesOf(file: string): AsyncGenerator<string[]> {
  let rest = "";
  for await (const bytes of bytesOf(file)) {
    const text = rest + bytes.toString("latin1");
    // A CR at the very end may be half of a CRLF.
    const lines = text.includes("\r") ? text.split(/\r\n|\r(?!$)|\n/) : text.split("\n");
    rest = lines.pop()!;
    if (rest.length > MAX_LINE_LENGTH) rest = OVERLONG;
    yield lines;
  }
  if (rest !== "") yield [rest.replace(/\r$/, "")];
}
