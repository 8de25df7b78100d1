import { needsSettling, type Rule } from "../rules/rule.js";
import { blankVerdict } from "../stores/contract.js";
import { MemoryStore } from "../stores/memory/store.js";
import type { Table } from "../stores/memory/table.js";
import { textPart } from "./by-hand.js";
import { newClaim, type RuleClaim } from "./claims.js";
import type { Decision } from "./decision.js";
import type { Engine } from "./engine.js";

function isPlain(rule: Rule): boolean {
  return (
    rule.key.length === 1 && rule.overrides.length === 0 && !rule.shadow && rule.lockoutMs === 0 && !needsSettling(rule)
  );
}

/**
 * `consume(rule, key)` on the memory store, for a plain rule that nobody is watching. It makes no
 * claim, verdict or lists, and runs about 1.5 times as fast. A test holds it to the long way.
 */
export class Shortcut {
  private readonly store: MemoryStore | undefined;
  private readonly verdict = blankVerdict();
  private name: unknown;
  private prepared: { terms: RuleClaim; table: Table } | undefined;

  constructor(private readonly engine: Engine) {
    this.store = engine.store instanceof MemoryStore ? engine.store : undefined;
    const forget = (): void => {
      this.prepare(undefined);
    };
    engine.events.on("reload", forget);
    engine.cleanUps.push(forget);
  }

  /** Gives `undefined`, having done nothing, if the call must go the long way. */
  consume(name: unknown, key: unknown): Decision | undefined {
    const { engine } = this;
    if (name !== this.name) this.prepare(name);
    const { prepared } = this;
    if (!prepared || typeof key !== "string" || engine.isWatched) return undefined;

    const { terms, table } = prepared;
    const part = textPart(terms.rule.key[0]!, key, engine.ruleSet.ipv6Prefix);
    const { remaining, resetMs, retryAfterMs } = this.store!.takeOne(table, terms, part, engine.clock, this.verdict);
    const allowed = retryAfterMs === 0;
    const rule = terms.rule.name;
    const { limit } = terms;
    const rules = [{ rule, allowed, limit, remaining, resetMs, retryAfterMs, shadow: false }];
    return { allowed, rule, limit, remaining, resetMs, retryAfterMs, degraded: false, rules };
  }

  private prepare(name: unknown): void {
    const { store, engine } = this;
    const rule = store && !engine.closed ? engine.ruleSet.byName.get(name as string) : undefined;
    this.name = name;
    this.prepared =
      rule && isPlain(rule)
        ? { terms: newClaim(rule, "", rule.cost, false), table: store!.tableFor(rule, engine.clock) }
        : undefined;
  }
}
