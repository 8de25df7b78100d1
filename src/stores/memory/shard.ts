import type { State } from "./state.js";

// Byte offsets within a row. Only token buckets have the last field.
const HASH_LOW = 0;
const HASH_HIGH = 4;
const NEXT = 8;
const GENERATION = 12;
const AMOUNT = 16;
const TIME = 24;
const CAPACITY = 32;
const RATE = 36;

export const NO_ROW = -1;
const MIN_ROWS = 8;

/** What few keys have, and so is kept beside the rows. */
type Extra = Pick<State, "older" | "failures" | "lockedUntil">;

/**
 * A hash table of states, packed into one buffer that the collector need not look into. Rows are
 * dense, so they can be sampled evenly and the buffer fits them closely; buckets chain through them.
 */
export class Shard {
  size = 0;
  /** No row expires before this. */
  earliestExpiry = Infinity;
  sweptAt = -Infinity;
  private readonly rowBytes: number;
  private room = 0;
  private bytes = new Uint8Array(0);
  private rows = new DataView(this.bytes.buffer);
  private buckets = new Int32Array(0);
  private extras: (Extra | undefined)[] | undefined;

  constructor(keepsRate: boolean) {
    this.rowBytes = keepsRate ? RATE + 8 : RATE;
    this.resize();
  }

  get full(): boolean {
    return this.size === this.room;
  }

  find(hashLow: number, hashHigh: number): number {
    const { rows, buckets, rowBytes } = this;
    let row = buckets[hashLow & (buckets.length - 1)]!;
    while (row !== NO_ROW) {
      const at = row * rowBytes;
      if (rows.getInt32(at + HASH_LOW, true) === hashLow && rows.getInt32(at + HASH_HIGH, true) === hashHigh) break;
      row = rows.getInt32(at + NEXT, true);
    }
    return row;
  }

  read(row: number, state: State): void {
    const { rows } = this;
    const at = row * this.rowBytes;
    const extra = this.extras?.[row];
    state.generation = rows.getInt32(at + GENERATION, true);
    state.amount = rows.getFloat64(at + AMOUNT, true);
    state.time = rows.getFloat64(at + TIME, true);
    state.capacity = rows.getFloat32(at + CAPACITY, true);
    if (this.rowBytes > RATE) state.rate = rows.getFloat64(at + RATE, true);
    state.older = extra?.older;
    state.failures = extra?.failures;
    state.lockedUntil = extra ? extra.lockedUntil : 0;
  }

  write(row: number, state: State): void {
    const { rows } = this;
    const at = row * this.rowBytes;
    rows.setInt32(at + GENERATION, state.generation, true);
    rows.setFloat64(at + AMOUNT, state.amount, true);
    rows.setFloat64(at + TIME, state.time, true);
    rows.setFloat32(at + CAPACITY, state.capacity, true);
    if (this.rowBytes > RATE) rows.setFloat64(at + RATE, state.rate, true);
    if (state.older || state.failures || state.lockedUntil > 0) this.writeExtra(row, state);
    else if (this.extras) this.extras[row] = undefined;
  }

  /** Returns a new row, which the caller must write. */
  add(hashLow: number, hashHigh: number): number {
    if (this.full) this.resize();
    const row = this.size++;
    this.rows.setInt32(row * this.rowBytes + HASH_LOW, hashLow, true);
    this.rows.setInt32(row * this.rowBytes + HASH_HIGH, hashHigh, true);
    this.link(row);
    this.extras?.push(undefined);
    return row;
  }

  /** The last row takes the place of the removed one. */
  remove(row: number): void {
    const { rowBytes, extras } = this;
    const last = --this.size;
    const lastExtra = extras?.pop();
    this.unlink(row);
    if (row === last) return;
    this.unlink(last);
    this.bytes.copyWithin(row * rowBytes, last * rowBytes, (last + 1) * rowBytes);
    this.link(row);
    if (extras) extras[row] = lastExtra;
  }

  /** Gives memory back once half of it is unused. */
  shrink(): void {
    if (this.size + MIN_ROWS < this.room / 2) this.resize();
  }

  private writeExtra(row: number, { older, failures, lockedUntil }: State): void {
    const extras = (this.extras ??= new Array<Extra | undefined>(this.size).fill(undefined));
    const extra = extras[row];
    if (extra?.lockedUntil !== lockedUntil || extra.older !== older || extra.failures !== failures) {
      extras[row] = { older, failures, lockedUntil };
    }
  }

  private resize(): void {
    this.room = this.size + Math.max(MIN_ROWS, this.size >> 3);
    const bytes = new Uint8Array(this.room * this.rowBytes);
    bytes.set(this.bytes.subarray(0, this.size * this.rowBytes));
    this.bytes = bytes;
    this.rows = new DataView(bytes.buffer);

    const bucketCount = 2 ** Math.ceil(Math.log2(this.room));
    if (bucketCount === this.buckets.length) return;
    this.buckets = new Int32Array(bucketCount).fill(NO_ROW);
    for (let row = 0; row < this.size; row++) this.link(row);
  }

  private bucketOf(row: number): number {
    return this.rows.getInt32(row * this.rowBytes + HASH_LOW, true) & (this.buckets.length - 1);
  }

  private nextOf(row: number): number {
    return this.rows.getInt32(row * this.rowBytes + NEXT, true);
  }

  private link(row: number): void {
    const bucket = this.bucketOf(row);
    this.rows.setInt32(row * this.rowBytes + NEXT, this.buckets[bucket]!, true);
    this.buckets[bucket] = row;
  }

  private unlink(row: number): void {
    const bucket = this.bucketOf(row);
    let previous = this.buckets[bucket]!;
    if (previous === row) {
      this.buckets[bucket] = this.nextOf(row);
      return;
    }
    while (this.nextOf(previous) !== row) previous = this.nextOf(previous);
    this.rows.setInt32(previous * this.rowBytes + NEXT, this.nextOf(row), true);
  }
}
