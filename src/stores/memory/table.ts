import type { Algorithm } from "../../algorithms/algorithm.js";
import { algorithms } from "../../algorithms/index.js";
import type { Clock, StoredRule } from "../contract.js";
import { hashInto } from "./hash.js";
import { NO_ROW, Shard } from "./shard.js";
import { clearUsage, emptyState, expiryOf, type State } from "./state.js";

/** The keys in each shard of a full table. Growth and sweeps go shard by shard, which bounds a stall. */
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
  /** One until the table is large, so that a quiet rule costs next to nothing. Their number is a power of two. */
  private shards: Shard[];
  private readonly readsWall: boolean;

  constructor(
    readonly rule: StoredRule,
    private readonly clock: Clock,
    private readonly owner: TableOwner,
  ) {
    this.algorithm = algorithms[rule.algorithm];
    this.readsWall = rule.algorithm === "calendar";
    this.shards = this.newShards(1);
  }

  /** The time that this rule runs on, given a monotonic reading. */
  timeFor(clock: Clock, now: number): number {
    return this.readsWall ? clock.wall() : now;
  }

  /** Fills `state` with what is kept for `key`, which may be nothing. Returns its row, for `saveAt`. */
  load(key: string, state: State): number {
    hashInto(state, key);
    const shard = this.shardOf(state);
    const row = shard.find(state.hashLow, state.hashHigh);
    if (row !== NO_ROW) {
      shard.read(row, state);
    } else {
      clearUsage(state);
      state.lockedUntil = 0;
    }
    return row;
  }

  /** Keeps a loaded state, or drops its key if the state is empty. */
  save(state: State, now: number): void {
    this.saveAt(this.shardOf(state).find(state.hashLow, state.hashHigh), state, now);
  }

  /** `save`, where nothing has changed the table since `load`. */
  saveAt(row: number, state: State, now: number): void {
    const expiry = expiryOf(state, this.algorithm, this.rule);
    if (expiry > now) this.write(row === NO_ROW ? this.add(state, now) : row, state, expiry);
    else if (row !== NO_ROW) this.drop(this.shardOf(state), row);
  }

  /** Sweeps shards until about `budget` rows have been looked at, and returns how many were. */
  sweep(budget: number): number {
    const now = this.timeFor(this.clock, this.clock.now());
    let seen = 0;
    for (const shard of this.shards) {
      if (seen >= budget) break;
      seen += this.sweepShard(shard, now);
    }
    if (this.size === 0) this.shards = this.newShards(1);
    return seen;
  }

  private shardOf(state: State): Shard {
    return this.shards[state.hashHigh & (this.shards.length - 1)]!;
  }

  private newShards(count: number): Shard[] {
    return Array.from({ length: count }, () => new Shard(this.rule.algorithm === "token-bucket"));
  }

  private write(row: number, state: State, expiry: number): void {
    const shard = this.shardOf(state);
    shard.write(row, state);
    if (expiry < shard.earliestExpiry) shard.earliestExpiry = expiry;
  }

  private add(state: State, now: number): number {
    if (this.shardOf(state).full || this.size >= this.owner.maxKeys) this.makeRoom(this.shardOf(state), now);
    if (this.size >= 2 * ROWS_PER_SHARD && this.shards.length === 1) this.spread();
    if (++this.size === 1) this.owner.onFirstKey();
    return this.shardOf(state).add(state.hashLow, state.hashHigh);
  }

  /** No sweep may come to shrink this shard, as its other keys can be slots that never expire. */
  private drop(shard: Shard, row: number): void {
    this.remove(shard, row);
    shard.shrink();
  }

  /** Goes from one shard to as many as `maxKeys` will need. */
  private spread(): void {
    const [only] = this.shards as [Shard];
    const count = 2 ** Math.ceil(Math.log2(Math.max(this.size, this.owner.maxKeys) / ROWS_PER_SHARD));
    this.shards = this.newShards(Math.min(count, MAX_SHARDS));
    for (let row = 0; row < only.room; row++) {
      if (!only.isUsed(row)) continue;
      only.read(row, probe);
      only.readHash(row, probe);
      this.write(this.shardOf(probe).add(probe.hashLow, probe.hashHigh), probe, only.earliestExpiry);
    }
  }

  private sweepShard(shard: Shard, now: number): number {
    if (now < shard.earliestExpiry || now < shard.sweptAt + SWEEP_INTERVAL_MS) return 0;
    const seen = shard.size;
    let earliest = Infinity;
    // From a free row on, so that a removal only moves rows that are yet to be seen.
    let start = 0;
    while (shard.isUsed(start)) start++;
    for (let step = 1; step < shard.room; step++) {
      const row = (start + step) % shard.room;
      while (shard.isUsed(row)) {
        shard.read(row, probe);
        const expiry = expiryOf(probe, this.algorithm, this.rule);
        if (expiry > now) {
          earliest = Math.min(earliest, expiry);
          break;
        }
        this.remove(shard, row);
      }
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
    const first = Math.floor(Math.random() * shard.room);
    let victim = 0;
    let lowest = Infinity;
    for (let tries = 0, sampled = 0; sampled < Math.min(shard.size, MAX_SAMPLE_SIZE); tries++) {
      if (sampled >= SAMPLE_SIZE && lowest < SPENT && !whole) break;
      const row = whole ? (first + tries) % shard.room : Math.floor(Math.random() * shard.room);
      if (!shard.isUsed(row)) continue;
      sampled++;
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
