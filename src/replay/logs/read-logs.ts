import { messageOf } from "../../errors.js";
import { printable } from "../../text.js";
import { count } from "../result.js";
import type { LogEntry } from "./entry.js";
import { linesOf, STANDARD_INPUT } from "./log-file.js";
import { KNOWN_FORMATS, LineParser } from "./log-line.js";
import { TimeSorter } from "./time-sorter.js";

const SKIPPED_LINES_SHOWN = 5;
export const PROGRESS_EVERY = 100_000;

export interface LogOptions {
  /** As `--log-format` and `--log-fields` give them. */
  readonly logFormat?: string | undefined;
  readonly logFields?: string | undefined;
  readonly onProgress?: (text: string) => void;
}

export interface FileSummary {
  /** Fit to print. */
  file: string;
  /** The names of the formats that its requests were in. */
  formats: string[];
  requests: number;
  skipped: number;
}

export interface SkippedLine {
  file: string;
  line: number;
  reason: string;
  /** The start of the line, fit to print. */
  sample: string;
}

/** Requests that have been read, and what was wrong or missing in their logs. */
export interface Logs {
  readonly files: FileSummary[];
  readonly requests: number;
  /** Epoch milliseconds. */
  readonly first: number;
  readonly last: number;
  /** The step of the logs' clock: 1000 if all times are whole seconds, and otherwise 1. */
  readonly resolutionMs: number;
  readonly skipped: number;
  readonly skippedByReason: Record<string, number>;
  /** The first few, with one at least for each reason. */
  readonly firstSkipped: SkippedLine[];
  /** The wanted headers that the logs do not record. */
  readonly absentHeaders: string[];
  readonly notes: string[];
  /** Visits the requests in time order, across and within the files. It may be called again. */
  forEach(visit: (entry: LogEntry) => void): void;
  close(): void;
}

/** `headerNames` are in lower case. Rejects, with the cause and the fix, if the files hold no requests. */
export async function readLogs(
  paths: readonly string[],
  headerNames: readonly string[],
  { onProgress }: LogOptions = {},
): Promise<Logs> {
  const sorter = new TimeSorter();
  const parser = new LineParser(headerNames);
  const linesLacking = headerNames.map(() => 0);
  const [files, firstSkipped, notes]: [FileSummary[], SkippedLine[], string[]] = [[], [], []];
  let resolutionMs = 1000;
  try {
    for (const path of paths) {
      const file = path === STANDARD_INPUT ? "standard input" : printable(path);
      const summary = { file, formats: [], requests: 0, skipped: 0 };
      files.push(summary);
      let line = 0;
      const take = (text: string): void => {
        const entry = parser.parse(text);
        line++;
        if (entry) {
          for (let i = 0; i < entry.headers.length; i++) if (entry.headers[i] === null) linesLacking[i]!++;
          if (entry.time % 1000 !== 0) resolutionMs = 1;
          sorter.add(entry);
          summary.requests++;
          if (sorter.count % PROGRESS_EVERY === 0) onProgress?.(`Reading ${file}: ${count(sorter.count)} requests`);
        } else if (/[!-~]/.test(text)) {
          summary.skipped++;
          if (firstSkipped.length < SKIPPED_LINES_SHOWN)
            firstSkipped.push({ file, line, reason: "no request", sample: printable(text.slice(0, 200)) });
        }
      };
      try {
        for await (const lines of linesOf(path)) lines.forEach(take);
      } catch (error) {
        throw new Error(`Cannot read ${file}: ${printable(messageOf(error))}`, { cause: error });
      }
      if (summary.requests === 0 && summary.skipped > 0)
        throw new Error(
          `No line of ${file} is a request that we can read. The known formats, in UTF-8 or gzip:\n${KNOWN_FORMATS}`,
        );
      // Rotation leaves empty files among the others.
      if (summary.requests === 0) notes.push(`${file} is empty.`);
    }
    if (sorter.count === 0)
      throw new Error(`The logs are empty. The known formats, in UTF-8 or gzip:\n${KNOWN_FORMATS}`);
  } catch (error) {
    sorter.close();
    throw error;
  }
  const skipped = files.reduce((sum, each) => sum + each.skipped, 0);
  return {
    files,
    requests: sorter.count,
    first: sorter.first,
    last: sorter.last,
    resolutionMs,
    skipped,
    skippedByReason: skipped > 0 ? { "no request": skipped } : {},
    firstSkipped,
    // A few cut-off lines do not make a header absent from the logs.
    absentHeaders: headerNames.filter((_, i) => linesLacking[i]! > Math.min(sorter.count / 2, 1 + sorter.count / 100)),
    notes,
    forEach: (visit) => {
      sorter.drain(visit);
    },
    close: () => {
      sorter.close();
    },
  };
}
