import type { Time } from "../../budget/operation.js";
import { detach } from "../../text.js";
import { type Board, type BoardEntry, MAX_BOARD_ENTRIES } from "../contract.js";

/** A tenth of a full topic goes at once, as each trim sorts it. */
const KEPT_BY_A_TRIM = 0.9 * MAX_BOARD_ENTRIES;

const lastingLongest = (expiries: Map<string, number>): [string, number][] =>
  [...expiries].reverse().sort((a, b) => b[1] - a[1]);

export class MemoryBoard implements Board {
  /** For each topic, when each text expires. */
  private readonly topics = new Map<string, Map<string, number>>();

  post(topic: string, { text, expiresInMs }: BoardEntry, { now }: Time): void {
    const expiries = this.topics.get(topic) ?? new Map<string, number>();
    expiries.set(detach(text), now + expiresInMs);
    const isFull = expiries.size > MAX_BOARD_ENTRIES;
    this.topics.set(topic, isFull ? new Map(lastingLongest(expiries).slice(0, KEPT_BY_A_TRIM).reverse()) : expiries);
  }

  remove(topic: string, text: string): void {
    this.topics.get(topic)?.delete(text);
  }

  list(topic: string, most: number, { now }: Time): BoardEntry[] {
    return lastingLongest(this.topics.get(topic) ?? new Map<string, number>())
      .filter(([, expiry]) => expiry > now)
      .slice(0, most)
      .map(([text, expiry]) => ({ text, expiresInMs: expiry - now }));
  }
}
