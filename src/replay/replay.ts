import { messageOf } from "../errors.js";
import type { RuleSet } from "../rules/rule.js";
import { printable } from "../text.js";
import { feedable, headersNeeded } from "./feedable.js";
import { linesOf, STANDARD_INPUT } from "./log-file.js";
import { KNOWN_FORMATS, LineParser } from "./log-line.js";
import { count, type ReplayResult } from "./result.js";
import { Simulation } from "./simulation.js";
import { TimeSorter } from "./time-sorter.js";

const SKIPPED_LINES_SHOWN = 5;
const PROGRESS_EVERY = 100_000;

/** Reads logs into one sorter, and notes what was wrong or missing in them. */
class LogReader {
  readonly sorter = new TimeSorter();
  readonly firstSkipped: ReplayResult["firstSkipped"] = [];
  readonly notes: string[] = [];
  skipped = 0;
  private readonly parser: LineParser;
  private readonly linesLacking: number[];

  constructor(
    private readonly headerNames: readonly string[],
    private readonly onProgress: (text: string) => void,
  ) {
    this.parser = new LineParser(headerNames);
    this.linesLacking = headerNames.map(() => 0);
  }

  async read(path: string): Promise<void> {
    const file = path === STANDARD_INPUT ? "standard input" : printable(path);
    const before = { requests: this.sorter.count, skipped: this.skipped };
    let line = 0;
    try {
      for await (const lines of linesOf(path)) for (const text of lines) this.take(text, file, ++line);
    } catch (error) {
      throw new Error(`Cannot read ${file}: ${printable(messageOf(error))}`, { cause: error });
    }
    if (this.sorter.count > before.requests) return;
    if (this.skipped > before.skipped)
      throw new Error(
        `No line of ${file} is a request that we can read. The known formats, in UTF-8 or gzip:\n${KNOWN_FORMATS}`,
      );
    // Rotation leaves empty files among the others.
    this.notes.push(`${file} is empty.`);
  }

  /** A few cut-off lines do not make a header absent from the logs. */
  absentHeaders(): string[] {
    return this.headerNames.filter(
      (_, i) => this.linesLacking[i]! > Math.min(this.sorter.count / 2, 1 + this.sorter.count / 100),
    );
  }

  private take(text: string, file: string, line: number): void {
    const entry = this.parser.parse(text);
    if (entry) {
      for (let i = 0; i < entry.headers.length; i++) if (entry.headers[i] === null) this.linesLacking[i]!++;
      this.sorter.add(entry);
      if (this.sorter.count % PROGRESS_EVERY === 0)
        this.onProgress(`Reading ${file}: ${count(this.sorter.count)} requests`);
    } else if (/[!-~]/.test(text) && this.skipped++ < SKIPPED_LINES_SHOWN) {
      this.firstSkipped.push({ file, line });
    }
  }
}

const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** Runs access logs through the rules, in time order across and within the files. */
export async function replay(
  rules: RuleSet,
  files: readonly string[],
  onProgress: (text: string) => void,
): Promise<ReplayResult> {
  const headerNames = headersNeeded(rules);
  const reader = new LogReader(headerNames, onProgress);
  const { sorter } = reader;
  try {
    for (const file of files) await reader.read(file);
    if (sorter.count === 0)
      throw new Error(`The logs are empty. The known formats, in UTF-8 or gzip:\n${KNOWN_FORMATS}`);

    const { ruleSet, notSimulated, notes } = feedable(rules, reader.absentHeaders());
    const simulation = new Simulation(ruleSet, headerNames, sorter.first, sorter.last);
    let done = 0;
    let possiblePreflights = 0;
    sorter.drain((entry) => {
      simulation.run(entry);
      if (entry.method === "OPTIONS") possiblePreflights++;
      if (++done % PROGRESS_EVERY === 0) onProgress(`Replaying: ${Math.floor((100 * done) / sorter.count)}%`);
    });
    const ruleResults = await simulation.finish();
    const { timeline, unreadable, fromProxies } = simulation;
    if (fromProxies > 0)
      notes.push(
        `${count(fromProxies)} requests came from a trusted proxy with no forwarded address in the log, and count against the proxy.`,
      );
    if (possiblePreflights > 0)
      notes.push(
        `${count(possiblePreflights)} OPTIONS requests are counted like any other. Live, CORS preflights do not spend their client's budget, so fewer may be denied.`,
      );
    if (unreadable > 0)
      notes.push(
        `${count(unreadable)} of the denied requests would have got 400 or 414, as a rule could not read them.`,
      );
    return {
      requests: sorter.count,
      allowed: sum(timeline.allowed),
      denied: sum(timeline.denied),
      skipped: reader.skipped,
      firstSkipped: reader.firstSkipped,
      from: new Date(sorter.first).toISOString(),
      to: new Date(sorter.last).toISOString(),
      rules: ruleResults,
      notSimulated,
      notes: [...reader.notes, ...notes, ...simulation.notes.map(printable)],
      timeline,
    };
  } finally {
    sorter.close();
  }
}
