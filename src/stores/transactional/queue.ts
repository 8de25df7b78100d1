import type { Time } from "../../budget/operation.js";
import { asError, TidegateError } from "../../errors.js";
import { NotRun } from "../contract.js";
import type { Database, Row, Snapshot, Step } from "./database.js";

const MAX_KEYS_PER_TRANSACTION = 512;

/** The rows of one transaction, as the jobs before this one have left them. */
export interface Rows {
  get(key: string): string | undefined;
  set(row: Row): void;
  /** The database's time, if it gives one. */
  readonly now: number | undefined;
  readonly wall: number | undefined;
}

interface Task {
  readonly keys: readonly string[];
  readonly work: (rows: Rows) => unknown;
}

interface Job extends Task {
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: Error) => void;
}

/** What is set goes into `written`. */
export function rowsOf({ values, now: time }: Snapshot, written = new Map<string, Row>()): Rows {
  const { now, wall } = time instanceof Object && "wall" in time ? time : { now: time, wall: time };
  if (now !== undefined && !Number.isSafeInteger(now))
    throw new TidegateError(
      "TG_BAD_OPTION",
      `A step takes the time as a whole number of epoch milliseconds, not as the ${typeof now} ${String(now)}.`,
    );
  return {
    get: (key) => written.get(key)?.value ?? values.get(key),
    set: (row) => written.set(row.key, row),
    now,
    wall,
  };
}

function runJobs(
  jobs: readonly Task[],
  values: ReadonlyMap<string, string>,
  now: number | Time | undefined,
): [unknown[], Row[]] {
  const written = new Map<string, Row>();
  const rows = rowsOf({ values, now }, written);
  return [jobs.map(({ work }) => work(rows)), [...written.values()]];
}

function keysOf(jobs: readonly Task[]): string[] {
  const keys = new Set<string>();
  for (const job of jobs) for (const key of job.keys) keys.add(key);
  return [...keys].sort();
}

/** Runs jobs in order, one transaction at a time. All that arrive meanwhile share the next, and so its commit. */
export class TransactionQueue {
  private waiting: Job[] = [];
  /** The jobs of a transaction that has yet to get its locks. */
  private locking: Job[] = [];
  /** Set while transactions are running, or about to. */
  private running: AbortController | undefined;
  private reading = new AbortController();

  constructor(private readonly database: Pick<Database, "transact" | "transactSync" | "read">) {}

  add<Result>(keys: readonly string[], work: (rows: Rows) => Result): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ keys, work, resolve: resolve as Job["resolve"], reject });
      if (this.running) return;
      this.running = new AbortController();
      this.drainLater(this.running.signal);
    });
  }

  /** `add` for work that writes nothing. It may overtake the jobs that wait. */
  async read<Result>(keys: readonly string[], work: (rows: Rows) => Result): Promise<Result> {
    if (!this.database.read) return this.add(keys, work);
    return work(rowsOf(await this.database.read(keys, this.reading.signal)));
  }

  /** Runs a job now. Those that came earlier go first, in the same transaction. */
  runSync<Result>(keys: readonly string[], work: (rows: Rows) => Result): Result {
    const earlier = [...this.locking.splice(0), ...this.waiting.splice(0)];
    const jobs = [...earlier, { keys, work }];
    let results: unknown[] = [];
    const step: Step = (values, now) => {
      const [outcomes, rows] = runJobs(jobs, values, now);
      results = outcomes;
      return rows;
    };
    try {
      this.database.transactSync!(keysOf(jobs), step);
    } catch (error) {
      for (const job of earlier) job.reject(asError(error));
      throw error;
    }
    for (const [i, job] of earlier.entries()) job.resolve(results[i]);
    return results.at(-1) as Result;
  }

  /** Drops the jobs that wait, and leaves a transaction that hangs behind. */
  abandon(): void {
    const { locking, waiting, running } = this;
    const error = new NotRun("The limiter gave up on this call.");
    this.waiting = [];
    this.locking = [];
    this.running = undefined;
    running?.abort(error);
    this.reading.abort(error);
    this.reading = new AbortController();
    for (const job of [...locking, ...waiting]) job.reject(error);
  }

  private drainLater(signal: AbortSignal): void {
    setImmediate(() => {
      if (signal.aborted) return;
      if (this.waiting.length === 0) this.running = undefined;
      else
        void this.transact(this.nextBatch(), signal).then(() => {
          this.drainLater(signal);
        });
    });
  }

  private nextBatch(): Job[] {
    let count = 0;
    for (let keys = 0; count < this.waiting.length && keys < MAX_KEYS_PER_TRANSACTION; count++)
      keys += this.waiting[count]!.keys.length;
    return this.waiting.splice(0, count);
  }

  private async transact(jobs: Job[], signal: AbortSignal): Promise<void> {
    this.locking = jobs;
    const step: { results?: unknown[] } = {};
    try {
      await this.database.transact(
        keysOf(jobs),
        (values, now) => {
          // Nothing is written for callers who have had another answer. To throw might leave the database locked.
          if (signal.aborted) return [];
          this.locking = [];
          const [results, rows] = runJobs(jobs, values, now);
          step.results = results;
          return rows;
        },
        signal,
      );
      if (!step.results) throw new Error("transact did not call its step");
      for (const [i, job] of jobs.entries()) job.resolve(step.results[i]);
    } catch (thrown) {
      if (this.locking === jobs) this.locking = [];
      const error = asError(thrown);
      const isKnownNotRun = !step.results && error.name !== "TidegateError";
      for (const job of jobs) job.reject(isKnownNotRun ? new NotRun(error.message, { cause: error }) : error);
    }
  }
}
