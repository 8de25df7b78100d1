import { backgroundTimeout } from "../../runtime.js";
import { type Clock, type FoundLockout, type LockedKey, type LockoutIndex, MAX_INDEXED_LOCKOUTS } from "../contract.js";
import { MemoryLockoutIndex } from "../memory/lockout-index.js";
import type { Reply } from "./batch.js";
import { withoutArguments } from "./connection.js";
import type { Link } from "./link.js";
import { LOCKOUTS_SCRIPT } from "./script.js";

const MIN_TIMEOUT_MS = 1000;

const memberOf = ({ ruleId, key, parts }: LockedKey): string => [ruleId, key, ...parts].join(" ");

/** One index for all instances. While Redis is away, this instance's own lockouts stand in. */
export class RedisLockoutIndex implements LockoutIndex {
  private readonly local = new MemoryLockoutIndex();

  constructor(private readonly link: () => Link) {}

  async add(locked: LockedKey, durationMs: number, clock: Clock): Promise<void> {
    this.local.add(locked, durationMs, clock);
    await this.run("add", memberOf(locked), String(durationMs), String(MAX_INDEXED_LOCKOUTS));
  }

  async remove(locked: LockedKey): Promise<void> {
    this.local.remove(locked);
    await this.run("remove", memberOf(locked));
  }

  async find(anyOf: readonly string[] | undefined, max: number, clock: Clock): Promise<FoundLockout[]> {
    const reply = anyOf?.length === 0 ? [] : await this.run("find", String(max), ...(anyOf ?? []));
    if (!reply) return this.local.find(anyOf, max, clock);
    return Array.from({ length: reply.length / 2 }, (_, i) => {
      const [ruleId = "", key = "", ...parts] = String(reply[2 * i]).split(" ");
      return { ruleId, key, parts, remainingMs: Number(reply[2 * i + 1]) };
    });
  }

  /** Resolves to `undefined` if Redis is away, and rejects if it refuses. */
  private async run(...args: string[]): Promise<Reply | undefined> {
    const link = this.link();
    const lane = await link.firstLane();
    if (lane.state === "up" && !link.connection.ready) lane.tripOnSilence();
    if (lane.state !== "up") return undefined;
    return new Promise((resolve, reject) => {
      const giveUp = (): void => {
        // After a stall of our own, the reply may be waiting to be read.
        setImmediate(() => {
          if (!answered) lane.tripOnSilence();
          resolve(undefined);
        });
      };
      let answered = false;
      const timer = backgroundTimeout(giveUp, Math.max(link.timeoutMs, MIN_TIMEOUT_MS));
      link.connection
        .run(LOCKOUTS_SCRIPT, [link.names.inTag(0, "lockouts")], args, false)
        .then(resolve, (error: unknown) => {
          reject(withoutArguments(error as Error));
        })
        .finally(() => {
          answered = true;
          clearTimeout(timer);
        });
    });
  }
}
