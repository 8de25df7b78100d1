import { closeSync, mkdtempSync, openSync, readSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { LogEntry } from "./log-line.js";

const ENTRIES_PER_RUN = 20_000;
const ENTRIES_PER_BLOCK = 500;
const FIELDS = 6;

/** A sorted stretch of the input. Only its current block is in memory. */
interface Run {
  readonly order: number;
  readonly blocks: { start: number; length: number }[];
  fields: unknown[];
  at: number;
  time: number;
}

const comesAfter = (a: Run, b: Run): boolean => a.time > b.time || (a.time === b.time && a.order > b.order);

/** Sorts any number of entries by time in little memory, through a temporary file. Entries of one time keep their order. */
export class TimeSorter {
  count = 0;
  first = Infinity;
  last = -Infinity;
  private pending: LogEntry[] = [];
  private readonly runs: Run[] = [];
  private readonly file: number;
  private fileSize = 0;

  constructor(private readonly entriesPerRun = ENTRIES_PER_RUN) {
    const folder = mkdtempSync(join(tmpdir(), "tidegate-"));
    this.file = openSync(join(folder, "entries"), "w+");
    // With no name left, the file goes with the process, however that ends.
    rmSync(folder, { recursive: true });
  }

  add(entry: LogEntry): void {
    this.count++;
    this.first = Math.min(this.first, entry.time);
    this.last = Math.max(this.last, entry.time);
    if (this.pending.push(entry) >= this.entriesPerRun) this.spill();
  }

  /** Merges the runs. Call it once. */
  drain(visit: (entry: LogEntry) => void): void {
    this.spill();
    // The earliest run is last. Logs are nearly in order, so it mostly stays there.
    const queue = this.runs.sort((a, b) => (comesAfter(a, b) ? -1 : 1));
    for (let run = queue.at(-1); run; run = queue.at(-1)) {
      if (run.fields.length === 0) this.loadBlock(run);
      const [peer, method, target, status, headers] = run.fields.slice(run.at + 1, (run.at += FIELDS));
      visit({ time: run.time, peer, method, target, status, headers } as LogEntry);
      if (run.at === run.fields.length) this.loadBlock(run);
      if (run.fields.length === 0) {
        queue.pop();
        continue;
      }
      run.time = run.fields[run.at] as number;
      let place = queue.length - 1;
      for (; place > 0 && comesAfter(run, queue[place - 1]!); place--) queue[place] = queue[place - 1]!;
      queue[place] = run;
    }
  }

  close(): void {
    closeSync(this.file);
  }

  private spill(): void {
    const entries = this.pending.sort((a, b) => a.time - b.time);
    this.pending = [];
    if (entries.length === 0) return;
    const run: Run = { order: this.runs.length, blocks: [], fields: [], at: 0, time: entries[0]!.time };
    for (let i = 0; i < entries.length; i += ENTRIES_PER_BLOCK) {
      const fields: unknown[] = [];
      for (const { time, peer, method, target, status, headers } of entries.slice(i, i + ENTRIES_PER_BLOCK)) {
        fields.push(time, peer, method, target, status, headers);
      }
      const bytes = Buffer.from(JSON.stringify(fields));
      writeFileSync(this.file, bytes);
      run.blocks.push({ start: this.fileSize, length: bytes.length });
      this.fileSize += bytes.length;
    }
    this.runs.push(run);
  }

  private loadBlock(run: Run): void {
    const block = run.blocks.shift();
    run.at = 0;
    run.fields = [];
    if (!block) return;
    const bytes = Buffer.allocUnsafe(block.length);
    readSync(this.file, bytes, 0, block.length, block.start);
    run.fields = JSON.parse(bytes.toString()) as unknown[];
  }
}
