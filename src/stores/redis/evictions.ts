import { backgroundTimeout, type Timer } from "../../runtime.js";
import type { StoreReports } from "../contract.js";
import { isForbidden } from "./failures.js";
import type { Reply } from "./script.js";

const TOPIC = "evicting";
const CHECK_INTERVAL_MS = 3000;
/** Trouble ends when nothing was evicted for this long. */
const QUIET_MS = 60_000;

interface Server {
  readonly evicted: number;
  /** When that count was last seen to rise. */
  readonly evictedAt: number;
}

/** An evicted count looks like a new client, so only the server's own figures can show it. An idle limiter asks nothing. */
export class EvictionWatch {
  /** By part. */
  private readonly servers = new Map<number, Server & { readonly id: string }>();
  private readonly partsInUse = new Set<number>();
  private readonly partsAsked = new Set<number>();
  private timer: Timer | undefined;
  private isOff = false;

  constructor(
    /** Runs lua/evictions.lua on a part's server. */
    private readonly ask: (part: number) => Promise<Reply>,
    private readonly reports: StoreReports,
  ) {}

  noteUse(part: number): void {
    if (this.isOff || this.partsInUse.has(part)) return;
    this.partsInUse.add(part);
    if (!this.servers.has(part)) void this.check(part);
    this.timer ??= backgroundTimeout(this.checkAll, CHECK_INTERVAL_MS);
  }

  close(): void {
    this.isOff = true;
    clearTimeout(this.timer);
  }

  private readonly checkAll = (): void => {
    const parts = [...this.partsInUse];
    this.partsInUse.clear();
    this.timer = undefined;
    for (const part of parts) void this.check(part);
  };

  private async check(part: number): Promise<void> {
    if (this.partsAsked.has(part)) return;
    this.partsAsked.add(part);
    try {
      const [id, evicted, policy] = (await this.ask(part)).map(String);
      if (!this.isOff) this.observe(part, id!, Number(evicted), policy!);
    } catch (error) {
      // Any other failure is an outage, which the decisions report.
      if (isForbidden(error)) this.giveUp();
    } finally {
      this.partsAsked.delete(part);
    }
  }

  private observe(part: number, id: string, evicted: number, policy: string): void {
    const now = performance.now();
    const last = this.servers.get(part);
    let evictedAt = -Infinity;
    if (last?.id === id && policy !== "noeviction") evictedAt = evicted > last.evicted ? now : last.evictedAt;
    this.servers.set(part, { id, evicted, evictedAt });

    if (now - evictedAt < QUIET_MS) {
      this.reports.trouble(
        TOPIC,
        `Redis is evicting keys under maxmemory-policy ${policy}, so counts and lockouts may be lost. Set it to noeviction, or give Redis more memory.`,
      );
      this.noteUse(part);
    } else if ([...this.servers.values()].every((server) => now - server.evictedAt >= QUIET_MS)) {
      this.reports.troubleEnded(TOPIC);
    }
  }

  private giveUp(): void {
    this.close();
    this.reports.troubleEnded(TOPIC);
    this.reports.warn(
      "info",
      "Redis does not allow INFO, so the limiter cannot tell you if it evicts counts. Limiting works. Add +info to the user's permissions.",
    );
  }
}
