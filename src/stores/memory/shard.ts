import { type Usage } from "../../budget/algorithms/algorithm.js";
import { EMPTY, type State } from "../../budget/state.js";
import type { Hash } from "./hash.js";

// Byte offsets within a row. Only token buckets have the last field.
const HASH_LOW = 0;
const HASH_HIGH = 4;
const RECEIPT = 8;
const CAPACITY = 12;
const AMOUNT = 16;
const TIME = 24;
const RATE = 32;

export const NO_ROW = -1;
const MIN_ROOM = 8;
// Fuller, and looking for a new key gets slow. Emptier, and a key costs more than 48 bytes.
const MAX_LOAD = 0.86;
const LOAD_AFTER_RESIZE = 0.69;

/** Whether a row holds all of a state. Anything that varies in size or is rare is kept beside the rows. */
function fitsInRow(state: State): boolean {
  return state.usage.older.length === 0 && !hasRareFields(state);
}

function hasRareFields(state: State): boolean {
  const { unsettled, failures, oddCharges, strikes, leases, lockedUntil, pausedUntil, wanted, resetAt } = state;
  const hasAny =
    unsettled + failures.amount + oddCharges.length + leases.length + lockedUntil + pausedUntil + resetAt > 0;
  return hasAny || strikes !== undefined || wanted !== undefined;
}

/** A sliding window's older slots, or the whole state if it has any rare field. */
type Extra = Usage["older"] | State;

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

  find({ low, high }: Hash): number {
    const { rows, rowBytes, room } = this;
    for (let row = this.homeOf(low); ; row = row + 1 === room ? 0 : row + 1) {
      const found = rows.getInt32(row * rowBytes + HASH_LOW, true);
      if (found === low && rows.getInt32(row * rowBytes + HASH_HIGH, true) === high) return row;
      if (found === 0) return NO_ROW;
    }
  }

  read(row: number): State {
    const { rows } = this;
    const at = row * this.rowBytes;
    const extra = this.extras?.[row] ?? EMPTY.usage.older;
    if ("usage" in extra) return extra;
    const usage = {
      amount: rows.getFloat64(at + AMOUNT, true),
      time: rows.getFloat64(at + TIME, true),
      rate: this.rowBytes > RATE ? rows.getFloat64(at + RATE, true) : 0,
      older: extra,
    };
    return { ...EMPTY, usage, receipt: rows.getInt32(at + RECEIPT, true) };
  }

  hashAt(row: number): Hash {
    const at = row * this.rowBytes;
    return { low: this.rows.getInt32(at + HASH_LOW, true), high: this.rows.getInt32(at + HASH_HIGH, true) };
  }

  /** The capacity at the last write, by which eviction tells a spent key. It is kept as a 32-bit float. */
  capacityAt(row: number): number {
    return this.rows.getFloat32(row * this.rowBytes + CAPACITY, true);
  }

  write(row: number, state: State, capacity: number): void {
    const { rows } = this;
    const at = row * this.rowBytes;
    rows.setInt32(at + RECEIPT, state.receipt, true);
    rows.setFloat32(at + CAPACITY, capacity, true);
    rows.setFloat64(at + AMOUNT, state.usage.amount, true);
    rows.setFloat64(at + TIME, state.usage.time, true);
    if (this.rowBytes > RATE) rows.setFloat64(at + RATE, state.usage.rate, true);
    if (!fitsInRow(state)) (this.extras ??= this.newExtras())[row] = hasRareFields(state) ? state : state.usage.older;
    else if (this.extras) this.extras[row] = undefined;
  }

  /** Returns a new row, which the caller must write. Other rows may move. */
  add({ low, high }: Hash): number {
    if (this.full) this.resize();
    const row = this.freeRowFor(low);
    this.rows.setInt32(row * this.rowBytes + HASH_LOW, low, true);
    this.rows.setInt32(row * this.rowBytes + HASH_HIGH, high, true);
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

  private newExtras(): (Extra | undefined)[] {
    return new Array<Extra | undefined>(this.room).fill(undefined);
  }

  private resize(): void {
    const { rows, room, extras, rowBytes, size } = this;
    // Small shards double, as their bytes matter less than the time to make each buffer.
    this.room = MIN_ROOM + Math.ceil(size < 2048 ? 2 * size : size / LOAD_AFTER_RESIZE);
    this.maxSize = Math.floor(this.room * MAX_LOAD);
    this.rows = new DataView(new ArrayBuffer(this.room * rowBytes));
    this.extras = extras?.some(Boolean) ? this.newExtras() : undefined;
    for (let old = 0; old < room; old++) {
      const hashLow = rows.getInt32(old * rowBytes + HASH_LOW, true);
      if (hashLow === 0) continue;
      const row = this.freeRowFor(hashLow);
      this.copyRow(rows, old, row);
      if (this.extras) this.extras[row] = extras![old];
    }
  }
}
