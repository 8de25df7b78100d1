const MIN_WORDS = 64;
/** The room after a compaction, against what is in use. More would cost bytes, and less would cost time. */
const ROOM_AFTER_COMPACTION = 1.4;
const MAX_WORD = 0xffff_ffff;

/** Stands for no older slots. */
export const NO_BLOCK = 0;

/** Whether each count fits in a word, and each time can be told from its low 32 bits and the newest slot's. */
export function fitsInPool(older: readonly number[], newest: number): boolean {
  for (let i = 1; i < older.length; i += 2) if (older[i]! > MAX_WORD) return false;
  return older.length === 0 || newest - older[0]! <= MAX_WORD;
}

/**
 * The older slots of a shard's sliding windows, at eight bytes each. A block is its length, and then a time and a count
 * for each slot. Blocks are added at the end, and the pool is made anew when it is full.
 */
export class SlotPool {
  private readonly words: Uint32Array;
  private end = NO_BLOCK + 1;

  constructor(wordsInUse: number) {
    this.words = new Uint32Array(MIN_WORDS + Math.ceil(wordsInUse * ROOM_AFTER_COMPACTION));
  }

  wordsOf(block: number): number {
    return block === NO_BLOCK ? 0 : 1 + this.words[block]!;
  }

  read(block: number, newest: number): number[] {
    const { words } = this;
    const older = new Array<number>(words[block]!);
    for (let i = 0; i < older.length; i += 2) {
      older[i] = newest - ((newest - words[block + 1 + i]!) >>> 0);
      older[i + 1] = words[block + 2 + i]!;
    }
    return older;
  }

  /** Writes over a key's block if they fit there. Gives their block, or `NO_BLOCK` if the pool is full. */
  write(older: readonly number[], earlier: number): number {
    const { words } = this;
    const block = this.wordsOf(earlier) > older.length ? earlier : this.add(1 + older.length);
    if (block === NO_BLOCK) return NO_BLOCK;
    words[block] = older.length;
    for (let i = 0; i < older.length; i++) words[block + 1 + i] = older[i]!;
    return block;
  }

  /** Gives where another pool's block now is. There must be room. */
  copy(from: SlotPool, block: number): number {
    const length = from.wordsOf(block);
    const copy = this.add(length);
    for (let i = 0; i < length; i++) this.words[copy + i] = from.words[block + i]!;
    return copy;
  }

  private add(length: number): number {
    if (this.end + length > this.words.length) return NO_BLOCK;
    this.end += length;
    return this.end - length;
  }
}
