import type { Rule } from "../rules/rule.js";
import type { Clock } from "../stores/contract.js";
import { emptyState } from "../stores/memory/state.js";
import { Table, type TableOwner } from "../stores/memory/table.js";

/** More keys than any machine would hold, so that none is evicted. */
export const UNBOUNDED_OWNER: TableOwner = {
  maxKeys: 2 ** 28,
  onFirstKey: () => undefined,
  onEviction: () => undefined,
};
const LEADERS = 10;
const CANDIDATES = 100;
const STOPPED: Clock = { now: () => 0, wall: () => 0 };

/** A number for each of millions of keys, which only ever rises. Only the keys of the highest are kept as text. */
export class Scores {
  private readonly table: Table;
  private readonly state = emptyState();
  private candidates = new Map<string, number>();
  private threshold = 0;

  constructor(rule: Rule) {
    // A concurrency count is one that never expires.
    this.table = new Table({ ...rule, algorithm: "concurrency" }, STOPPED, UNBOUNDED_OWNER);
  }

  get size(): number {
    return this.table.size;
  }

  get(key: string): number {
    this.table.load(key, this.state);
    return this.state.amount;
  }

  /** Must follow `get` for the same key. */
  raise(key: string, score: number): void {
    this.state.amount = score;
    this.state.time = Infinity;
    this.table.save(this.state, 0);
    if (score < this.threshold || this.candidates.set(key, score).size < CANDIDATES) return;
    this.candidates = new Map(this.leaders());
    this.threshold = Math.min(...this.candidates.values());
  }

  increment(key: string): void {
    this.raise(key, this.get(key) + 1);
  }

  leaders(): [key: string, score: number][] {
    return [...this.candidates].sort((a, b) => b[1] - a[1] || (a[0] < b[0] ? -1 : 1)).slice(0, LEADERS);
  }
}
