import type { Algorithm } from "../../algorithms/algorithm.js";
import { algorithms } from "../../algorithms/index.js";
import type { Clock, StoredRule } from "../contract.js";
import { hashInto } from "./hash.js";
import { NO_ROW, Shard } from "./shard.js";
import { clearUsage, emptyState, expiryOf, type State } from "./state.js";

/** The most rows that one step of growth or sweeping touches, and so the bound on a stall. */
export const ROWS_PER_SHARD = 8192;
const MAX_SHARDS = 512;
const SAMPLE_SIZE = 8;
/** A sample that holds only spent keys grows to this before one of them is given up. */
const MAX_SAMPLE_SIZE = 128;
export const SWEEP_INTERVAL_MS = 1000;

// Ranks for eviction, above that of any key with budget left.
const SPENT = 2 ** 60;
const LOCKED = 2 ** 61;

export interface TableOwner {
  readonly maxKeys: number;
  onFirstKey(): void;
  onEviction(rule: StoredRule, spent: boolean): void;
}

const probe = emptyState();

/** The keys of one rule, bounded in number. */
export class Table {
  size = 0;
  readonly algorithm: Algorithm;
  private readonly shards: (Shard | undefined)[];
  private readonly readsWall: boolean;

  constructor(
    readonly rule: StoredRule,
    private readonly clock: Clock,
    private readonly owner: TableOwner,
  ) {
    this.algorithm = algorithms[rule.algorithm];
    this.readsWall = rule.algorithm === "calendar";
    const shardCount = 2 ** Math.ceil(Math.log2(Math.ceil(owner.maxKeys / ROWS_PER_SHARD)));
    this.shards = new Array<Shard | undefined>(Math.min(shardCount, MAX_SHARDS)).fill(undefined);
  }

  /** The time that this rule runs on, given a monotonic reading. */
  timeFor(clock: Clock, now: number): number {
    return this.readsWall ? clock.wall() : now;
  }

  /** Fills `state` with what is kept for `key`, which may be nothing. */
  load(key: string, state: State): void {
    hashInto(state, key);
    const shard = this.shards[state.hashHigh & (this.shards.length - 1)];
    const row = shard ? shard.find(state.hashLow, state.hashHigh) : NO_ROW;
    if (row !== NO_ROW) {
      shard!.read(row, state);
    } else {
      clearUsage(state);
      state.lockedUntil = 0;
    }
  }

  /** Keeps a loaded state, or drops its key if the state is empty. */
  save(state: State, now: number): void {
    const index = state.hashHigh & (this.shards.length - 1);
    const shard = (this.shards[index] ??= new Shard(this.rule.algorithm === "token-bucket"));
    const expiry = expiryOf(state, this.algorithm, this.rule);
    let row = shard.find(state.hashLow, state.hashHigh);
    if (expiry <= now) {
      if (row !== NO_ROW) this.remove(shard, row);
      // No sweep may come for this shard, as its other keys can be slots that never expire.
      shard.shrink();
      return;
    }
    if (row === NO_ROW) {
      if (shard.full || this.size >= this.owner.maxKeys) this.makeRoom(shard, now);
      row = shard.add(state.hashLow, state.hashHigh);
      if (++this.size === 1) this.owner.onFirstKey();
    }
    shard.write(row, state);
    if (expiry < shard.earliestExpiry) shard.earliestExpiry = expiry;
  }

  /** Sweeps shards until about `budget` rows have been looked at, and returns how many were. */
  sweep(budget: number): number {
    const now = this.timeFor(this.clock, this.clock.now());
    let seen = 0;
    for (const shard of this.shards) {
      if (seen >= budget) break;
      if (shard) seen += this.sweepShard(shard, now);
    }
    return seen;
  }

  private sweepShard(shard: Shard, now: number): number {
    if (now < shard.earliestExpiry || now < shard.sweptAt + SWEEP_INTERVAL_MS) return 0;
    const seen = shard.size;
    let earliest = Infinity;
    for (let row = seen - 1; row >= 0; row--) {
      shard.read(row, probe);
      const expiry = expiryOf(probe, this.algorithm, this.rule);
      if (expiry <= now) this.remove(shard, row);
      else earliest = Math.min(earliest, expiry);
    }
    shard.earliestExpiry = earliest;
    shard.sweptAt = now;
    shard.shrink();
    return seen;
  }

  private remove(shard: Shard, row: number): void {
    shard.remove(row);
    this.size--;
  }

  private makeRoom(shard: Shard, now: number): void {
    this.sweepShard(shard, now);
    // A key that holds a slot never goes: such keys are bounded by the work in flight.
    if (this.size < this.owner.maxKeys || this.rule.algorithm === "concurrency" || shard.size === 0) return;

    // The hash is keyed, so the newcomer's shard is itself a random part of the table.
    const whole = shard.size <= MAX_SAMPLE_SIZE;
    const first = Math.floor(Math.random() * shard.size);
    let victim = 0;
    let lowest = Infinity;
    for (let n = 0; n < Math.min(shard.size, MAX_SAMPLE_SIZE); n++) {
      if (n >= SAMPLE_SIZE && lowest < SPENT && !whole) break;
      const row = whole ? (first + n) % shard.size : Math.floor(Math.random() * shard.size);
      const rank = this.rank(shard, row, now);
      if (rank < lowest) {
        victim = row;
        lowest = rank;
      }
    }
    this.remove(shard, victim);
    if (lowest > 0) this.owner.onEviction(this.rule, lowest >= SPENT);
  }

  private rank(shard: Shard, row: number, now: number): number {
    shard.read(row, probe);
    if (probe.lockedUntil > now) return LOCKED;
    const used = probe.amount > 0 ? this.algorithm.used(probe, this.rule, now) : 0;
    // Rows keep the capacity as a 32-bit float.
    return used > 0 && Math.fround(used) >= probe.capacity ? SPENT : used;
  }
}
