import type { State } from "./state.js";

// Byte offsets within a row. Only token buckets have the last field.
const HASH_LOW = 0;
const HASH_HIGH = 4;
const GENERATION = 8;
const CAPACITY = 12;
const AMOUNT = 16;
const TIME = 24;
const RATE = 32;

export const NO_ROW = -1;
const MIN_ROOM = 8;
// Fuller, and looking for a new key gets slow. Emptier, and a key costs more than 48 bytes.
const MAX_LOAD = 0.86;
const LOAD_AFTER_RESIZE = 0.69;

/** What varies in size or is rare, and so is kept beside the rows. */
type Extra = Pick<State, "older" | "failures" | "lockedUntil">;

/**
 * A hash table of states, by linear probing in one buffer that the collector need not look into.
 * A lookup costs one cache miss. The low half of a key's hash is never 0, which marks a free row.
 */
export class Shard {
  size = 0;
  /** The number of rows, used or free. */
  room = 0;
  /** No row expires before this. */
  earliestExpiry = Infinity;
  sweptAt = -Infinity;
  private readonly rowBytes: number;
  private maxSize = 0;
  private rows = new DataView(new ArrayBuffer(0));
  private extras: (Extra | undefined)[] | undefined;

  constructor(keepsRate: boolean) {
    this.rowBytes = keepsRate ? RATE + 8 : RATE;
    this.resize();
  }

  get full(): boolean {
    return this.size >= this.maxSize;
  }

  isUsed(row: number): boolean {
    return this.rows.getInt32(row * this.rowBytes + HASH_LOW, true) !== 0;
  }

  find(hashLow: number, hashHigh: number): number {
    const { rows, rowBytes, room } = this;
    for (let row = this.homeOf(hashLow); ; row = row + 1 === room ? 0 : row + 1) {
      const found = rows.getInt32(row * rowBytes + HASH_LOW, true);
      if (found === hashLow && rows.getInt32(row * rowBytes + HASH_HIGH, true) === hashHigh) return row;
      if (found === 0) return NO_ROW;
    }
  }

  read(row: number, state: State): void {
    const { rows } = this;
    const at = row * this.rowBytes;
    const extra = this.extras?.[row];
    state.generation = rows.getInt32(at + GENERATION, true);
    state.capacity = rows.getFloat32(at + CAPACITY, true);
    state.amount = rows.getFloat64(at + AMOUNT, true);
    state.time = rows.getFloat64(at + TIME, true);
    if (this.rowBytes > RATE) state.rate = rows.getFloat64(at + RATE, true);
    state.older = extra?.older;
    state.failures = extra?.failures;
    state.lockedUntil = extra ? extra.lockedUntil : 0;
  }

  readHash(row: number, state: State): void {
    state.hashLow = this.rows.getInt32(row * this.rowBytes + HASH_LOW, true);
    state.hashHigh = this.rows.getInt32(row * this.rowBytes + HASH_HIGH, true);
  }

  write(row: number, state: State): void {
    const { rows } = this;
    const at = row * this.rowBytes;
    rows.setInt32(at + GENERATION, state.generation, true);
    rows.setFloat32(at + CAPACITY, state.capacity, true);
    rows.setFloat64(at + AMOUNT, state.amount, true);
    rows.setFloat64(at + TIME, state.time, true);
    if (this.rowBytes > RATE) rows.setFloat64(at + RATE, state.rate, true);
    if (state.older || state.failures || state.lockedUntil > 0) this.writeExtra(row, state);
    else if (this.extras) this.extras[row] = undefined;
  }

  /** Returns a new row, which the caller must write. Other rows may move. */
  add(hashLow: number, hashHigh: number): number {
    if (this.full) this.resize();
    const row = this.freeRowFor(hashLow);
    this.rows.setInt32(row * this.rowBytes + HASH_LOW, hashLow, true);
    this.rows.setInt32(row * this.rowBytes + HASH_HIGH, hashHigh, true);
    this.size++;
    return row;
  }

  /** Later rows move back into the gap, perhaps into this very row, so that probing needs no tombstones. */
  remove(row: number): void {
    const { rows, rowBytes, room, extras } = this;
    let gap = row;
    for (let next = (row + 1) % room; this.isUsed(next); next = (next + 1) % room) {
      const home = this.homeOf(rows.getInt32(next * rowBytes + HASH_LOW, true));
      if ((next - home + room) % room < (next - gap + room) % room) continue;
      this.copyRow(rows, next, gap);
      if (extras) extras[gap] = extras[next];
      gap = next;
    }
    rows.setInt32(gap * rowBytes + HASH_LOW, 0, true);
    if (extras) extras[gap] = undefined;
    this.size--;
  }

  /** Gives memory back once most of it is unused. */
  shrink(): void {
    if (this.size + MIN_ROOM < this.room / 4) this.resize();
  }

  /** Rises with the hash, so a resize copies nearly in order. */
  private homeOf(hashLow: number): number {
    return (((hashLow >>> 0) * this.room) / 2 ** 32) | 0;
  }

  private freeRowFor(hashLow: number): number {
    let row = this.homeOf(hashLow);
    while (this.isUsed(row)) row = row + 1 === this.room ? 0 : row + 1;
    return row;
  }

  private copyRow(source: DataView, from: number, to: number): void {
    const { rows, rowBytes } = this;
    for (let at = 0; at < rowBytes; at += 4)
      rows.setInt32(to * rowBytes + at, source.getInt32(from * rowBytes + at, true), true);
  }

  private writeExtra(row: number, { older, failures, lockedUntil }: State): void {
    const extras = (this.extras ??= new Array<Extra | undefined>(this.room).fill(undefined));
    const extra = extras[row];
    if (extra?.lockedUntil !== lockedUntil || extra.older !== older || extra.failures !== failures) {
      extras[row] = { older, failures, lockedUntil };
    }
  }

  private resize(): void {
    const { rows, room, extras, rowBytes, size } = this;
    // Small shards double, as their bytes matter less than the time to make each buffer.
    this.room = MIN_ROOM + Math.ceil(size < 2048 ? 2 * size : size / LOAD_AFTER_RESIZE);
    this.maxSize = Math.floor(this.room * MAX_LOAD);
    this.rows = new DataView(new ArrayBuffer(this.room * rowBytes));
    this.extras = extras?.some(Boolean) ? new Array<Extra | undefined>(this.room).fill(undefined) : undefined;
    for (let old = 0; old < room; old++) {
      const hashLow = rows.getInt32(old * rowBytes + HASH_LOW, true);
      if (hashLow === 0) continue;
      const row = this.freeRowFor(hashLow);
      this.copyRow(rows, old, row);
      if (this.extras) this.extras[row] = extras![old];
    }
  }
}
