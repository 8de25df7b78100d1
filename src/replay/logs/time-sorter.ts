import { closeSync, mkdtempSync, openSync, readSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { LogEntry } from "./entry.js";

/** Few enough that a run is written out before the collector would have to keep it. */
const ENTRIES_PER_RUN = 5000;
const ENTRIES_PER_BLOCK = 200;
const FIELDS = 8;

/** A sorted stretch of the input. Only its current block is in memory. */
interface Run {
  readonly order: number;
  readonly blocks: { start: number; length: number }[];
  /** Each entry starts with the time since the one before. */
  fields: unknown[];
  at: number;
  time: number;
}

const comesAfter = (a: Run, b: Run): boolean => a.time > b.time || (a.time === b.time && a.order > b.order);

/** Bisects for the place of the queue's last run among the others. */
function placeIn(queue: readonly Run[], run: Run): number {
  let low = 0;
  for (let high = queue.length - 1; low < high;) {
    const middle = (low + high) >> 1;
    if (comesAfter(run, queue[middle]!)) high = middle;
    else low = middle + 1;
  }
  return low;
}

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

  /** Merges the runs. */
  drain(visit: (entry: LogEntry) => void): void {
    this.spill();
    // The earliest run is last. Logs are nearly in order, so it mostly stays there.
    const queue = this.runs
      .map((run) => ({ ...run, blocks: [...run.blocks] }))
      .sort((a, b) => (comesAfter(a, b) ? -1 : 1));
    for (let run = queue.at(-1); run; run = queue.at(-1)) {
      if (run.fields.length === 0) this.loadBlock(run);
      const { fields, at } = run;
      visit({
        time: run.time,
        peer: fields[at + 1],
        method: fields[at + 2],
        target: fields[at + 3],
        status: fields[at + 4],
        headers: fields[at + 5],
        durationMs: fields[at + 6],
        bytes: fields[at + 7],
      } as LogEntry);
      run.at += FIELDS;
      if (run.at === fields.length) this.loadBlock(run);
      if (run.fields.length === 0) {
        queue.pop();
        continue;
      }
      run.time += run.fields[run.at] as number;
      if (queue.length > 1 && comesAfter(run, queue.at(-2)!)) queue.splice(placeIn(queue, run), 0, queue.pop()!);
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
    let previous = run.time;
    for (let i = 0; i < entries.length; i += ENTRIES_PER_BLOCK) {
      const fields: unknown[] = [];
      for (const { time, peer, method, target, status, headers, durationMs, bytes } of entries.slice(
        i,
        i + ENTRIES_PER_BLOCK,
      )) {
        fields.push(time - previous, peer, method, target, status, headers, durationMs, bytes);
        previous = time;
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
