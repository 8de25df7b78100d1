import { putLatest } from "../../runtime.js";
import { detach } from "../../text.js";
import {
  type Clock,
  type FoundLockout,
  type LockedKey,
  type LockoutIndex,
  MAX_INDEXED_LOCKOUTS,
  MAX_KEPT_KEY_LENGTH,
} from "../contract.js";

/** The latest lockouts. The tables cannot list their keys. */
export class MemoryLockoutIndex implements LockoutIndex {
  private readonly entries = new Map<string, { locked: LockedKey; until: number }>();

  add({ ruleId, key, parts }: LockedKey, durationMs: number, clock: Clock): void {
    if (key.length > MAX_KEPT_KEY_LENGTH) return;
    const locked = { ruleId, key: detach(key), parts: parts.map(detach) };
    putLatest(this.entries, ruleId + locked.key, { locked, until: clock.now() + durationMs }, MAX_INDEXED_LOCKOUTS);
  }

  remove({ ruleId, key }: LockedKey): void {
    this.entries.delete(ruleId + key);
  }

  find(anyOf: readonly string[] | undefined, max: number, clock: Clock): FoundLockout[] {
    const now = clock.now();
    return [...this.entries.values()]
      .filter(({ locked, until }) => until > now && (anyOf?.some((part) => locked.parts.includes(part)) ?? true))
      .slice(-max)
      .reverse()
      .map(({ locked, until }) => ({ ...locked, remainingMs: until - now }));
  }
}
