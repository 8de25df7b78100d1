import { type Address, inRanges, maskOf, type Range } from "./address.js";

interface Row<T> extends Range {
  readonly value: T;
  /** The narrowest other row that holds this one. */
  within: Row<T> | undefined;
}

function compare(a: readonly number[], b: readonly number[]): number {
  if (a.length !== b.length) return a.length - b.length;
  let i = 0;
  while (i < a.length - 1 && a[i] === b[i]) i++;
  return (a[i]! >>> 0) - (b[i]! >>> 0);
}

function narrowestAround<T>(address: Pick<Address, "words">, from: Row<T> | undefined): Row<T> | undefined {
  let row = from;
  while (row && !inRanges(address, [row])) row = row.within;
  return row;
}

/** Ranges in order, each with a value. Two ranges are apart or one holds the other, so one search finds all of an address's. */
export class RangeTable<T> {
  readonly rows: readonly Row<T>[];

  /** `valueOf` is asked once for each distinct range, with the positions at which it was given. */
  constructor(ranges: readonly Range[], valueOf: (positions: number[]) => T) {
    const starts = ranges.map(({ words, bits }) => words.map((word, i) => word & maskOf(bits, i)));
    const order = (a: number, b: number): number =>
      compare(starts[a]!, starts[b]!) || ranges[a]!.bits - ranges[b]!.bits;
    const sorted = [...ranges.keys()].sort(order);
    const rows: Row<T>[] = [];
    for (let from = 0, to = 0; from < sorted.length; from = to) {
      const first = sorted[from]!;
      while (to < sorted.length && order(first, sorted[to]!) === 0) to++;
      const words = starts[first]!;
      const within = narrowestAround({ words }, rows.at(-1));
      rows.push({ words, bits: ranges[first]!.bits, value: valueOf(sorted.slice(from, to)), within });
    }
    this.rows = rows;
  }

  /** The narrowest row that holds an address. The others follow by `within`. */
  find(address: Pick<Address, "words">): Row<T> | undefined {
    let low = 0;
    for (let high = this.rows.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (compare(this.rows[middle]!.words, address.words) <= 0) low = middle + 1;
      else high = middle;
    }
    return low === 0 ? undefined : narrowestAround(address, this.rows[low - 1]);
  }

  covers(range: Range): boolean {
    let row = this.find(range);
    while (row && row.bits > range.bits) row = row.within;
    return row !== undefined;
  }
}
