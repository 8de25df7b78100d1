import { backgroundTimeout, type Timer } from "../../runtime.js";
import type { Clock, StoredRule } from "../contract.js";
import { ROWS_PER_SHARD, SWEEP_INTERVAL_MS, Table, type TableOwner } from "./table.js";

/** A table for each rule, and the one timer that sweeps them while any holds a key. */
export class Tables implements TableOwner {
  private readonly byRule = new Map<string, Table>();
  private timer: Timer | undefined;

  constructor(
    readonly maxKeys: number,
    readonly onEviction: TableOwner["onEviction"],
  ) {}

  find(rule: StoredRule): Table | undefined {
    return this.byRule.get(rule.id);
  }

  open(rule: StoredRule, clock: Clock): Table {
    let table = this.byRule.get(rule.id);
    if (!table) this.byRule.set(rule.id, (table = new Table(rule, clock, this)));
    return table;
  }

  /** Drops the keys of every other rule. */
  keepOnly(rules: readonly StoredRule[]): void {
    const kept = new Set(rules.map((rule) => rule.id));
    for (const id of this.byRule.keys()) if (!kept.has(id)) this.byRule.delete(id);
    if (this.byRule.size > 0) return;
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  onFirstKey(): void {
    if (this.timer === undefined) this.sweepIn(SWEEP_INTERVAL_MS);
  }

  private sweepIn(delayMs: number): void {
    this.timer = backgroundTimeout(() => {
      this.timer = undefined;
      let budget = ROWS_PER_SHARD;
      let keys = 0;
      for (const table of this.byRule.values()) {
        if (budget > 0 && table.size > 0) budget -= table.sweep(budget);
        keys += table.size;
      }
      if (keys > 0) this.sweepIn(budget > 0 ? SWEEP_INTERVAL_MS : 1);
    }, delayMs);
  }
}
