import { checkOptionNames, TidegateError } from "../../errors.js";
import {
  blankVerdict,
  type Claim,
  type Clock,
  type Settlement,
  type Store,
  type StoredRule,
  type StoreHost,
  type Verdict,
} from "../contract.js";
import { charge, describe, lock, settle, type Terms, waitToFit } from "./budget.js";
import { MemoryLockoutIndex } from "./lockout-index.js";
import { clearUsage, emptyState, expiryOf, type State } from "./state.js";
import type { Table } from "./table.js";
import { Tables } from "./tables.js";

export interface MemoryStoreOptions {
  /** The most keys kept for each rule. Default 1,000,000. */
  maxKeys?: number;
}

export const DEFAULT_MAX_KEYS = 1_000_000;

export class MemoryStore implements Store {
  readonly synchronous = true;
  readonly lockouts = new MemoryLockoutIndex();
  private readonly hosts = new Set<StoreHost>();
  private readonly tables: Tables;
  /** One working state for each claim of a call, reused so that deciding allocates none. */
  private readonly states: State[] = [emptyState()];
  private evictions: { rule: string; spent: boolean }[] = [];

  constructor(maxKeys: number) {
    this.tables = new Tables(maxKeys, (rule, spent) => this.evictions.push({ rule: rule.name, spent }));
  }

  attach(host: StoreHost): void {
    this.hosts.add(host);
    this.dropUnusedRules();
  }

  detach(host: StoreHost): void {
    this.hosts.delete(host);
    this.dropUnusedRules();
  }

  take(claims: readonly Claim[], clock: Clock, trial: boolean): Verdict[] {
    if (claims.length === 1 && !trial)
      return [this.takeOne(this.tableFor(claims[0]!.rule, clock), claims[0]!, claims[0]!.key, clock, blankVerdict())];
    const now = clock.now();
    const tables: Table[] = [];
    const verdicts: Verdict[] = [];
    let granted = true;
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const table = this.tableFor(claim.rule, clock);
      const state = (this.states[i] ??= emptyState());
      const verdict = blankVerdict();
      table.load(claim.key, state);
      if (trial) state.older = state.older?.slice();
      judge(table, state, claim, verdict, table.timeFor(clock, now));
      if (verdict.retryAfterMs > 0 && !claim.rule.shadow) granted = false;
      tables.push(table);
      verdicts.push(verdict);
    }
    for (let i = 0; i < claims.length; i++) {
      const changed = conclude(tables[i]!, this.states[i]!, claims[i]!, verdicts[i]!, granted);
      if (changed && !trial) tables[i]!.save(this.states[i]!, verdicts[i]!.at);
    }
    if (this.evictions.length > 0) this.reportEvictions();
    return verdicts;
  }

  /** Good until the rules next change. */
  tableFor(rule: StoredRule, clock: Clock): Table {
    return this.tables.open(rule, clock);
  }

  /** `take` for one claim, into a given verdict. It needs no lists, and finds the key's row once and not twice. */
  takeOne(table: Table, terms: Terms, key: string, clock: Clock, verdict: Verdict): Verdict {
    const state = this.states[0]!;
    const row = table.load(key, state);
    judge(table, state, terms, verdict, table.timeFor(clock, clock.now()));
    if (conclude(table, state, terms, verdict, true)) table.saveAt(row, state, verdict.at);
    if (this.evictions.length === 0) return verdict;
    // A listener may come back here with the same verdict.
    const own = { ...verdict };
    this.reportEvictions();
    return own;
  }

  settle(settlement: Settlement, clock: Clock): number {
    const { rule, key } = settlement.claim;
    const table = this.tables.find(rule);
    if (!table) return 0;
    const state = this.states[0]!;
    const now = table.timeFor(clock, clock.now());
    table.load(key, state);
    const lockedForMs = settle(table.algorithm, state, settlement, now);
    table.save(state, now);
    if (this.evictions.length > 0) this.reportEvictions();
    return lockedForMs;
  }

  reset(rule: StoredRule, key: string, clock: Clock): boolean {
    const table = this.tables.find(rule);
    if (!table) return false;
    const state = this.states[0]!;
    const now = table.timeFor(clock, clock.now());
    table.load(key, state);
    const hadAny = expiryOf(state, table.algorithm, rule) > now;
    clearUsage(state);
    state.lockedUntil = 0;
    table.save(state, now);
    return hadAny;
  }

  fingerprint(text: string): string {
    return text;
  }

  resetFingerprint(rule: StoredRule, fingerprint: string, clock: Clock): boolean {
    return this.reset(rule, fingerprint, clock);
  }

  peekFingerprint(claim: Claim, clock: Clock): Verdict | undefined {
    return this.take([claim], clock, true)[0];
  }

  keysHeld(rule: StoredRule): number {
    return this.tables.find(rule)?.size ?? 0;
  }

  private dropUnusedRules(): void {
    this.tables.keepOnly([...this.hosts].flatMap((host) => host.rules()));
  }

  /** Runs after the working states are saved, since a listener may call the store again. */
  private reportEvictions(): void {
    const { evictions } = this;
    this.evictions = [];
    for (const eviction of evictions) for (const host of this.hosts) host.emit("eviction", eviction);
  }
}

function judge(table: Table, state: State, terms: Terms, verdict: Verdict, at: number): void {
  verdict.at = at;
  verdict.retryAfterMs = waitToFit(table.algorithm, state, terms, at);
  verdict.lockedForMs = 0;
  verdict.receipt = 0;
}

/** Returns whether the state has changed. */
function conclude(table: Table, state: State, terms: Terms, verdict: Verdict, granted: boolean): boolean {
  if (verdict.retryAfterMs > 0) {
    if (!terms.rule.countsFailures) verdict.lockedForMs = lock(state, terms, verdict.retryAfterMs, verdict.at);
    verdict.retryAfterMs = Math.max(verdict.retryAfterMs, verdict.lockedForMs);
  } else if (granted && terms.cost > 0) {
    charge(table.algorithm, state, terms, terms.cost, verdict.at);
    verdict.receipt = state.generation;
  }
  describe(table.algorithm, state, terms, verdict);
  return verdict.receipt > 0 || verdict.lockedForMs > 0;
}

/** Keeps counts in this process. */
export function memoryStore(options: MemoryStoreOptions = {}): Store {
  checkOptionNames("memoryStore", options, ["maxKeys"]);
  const { maxKeys = DEFAULT_MAX_KEYS } = options;
  if (!Number.isSafeInteger(maxKeys) || maxKeys < 1) {
    throw new TidegateError("TG_BAD_OPTION", `maxKeys must be a whole number from 1, not ${String(maxKeys)}.`);
  }
  return new MemoryStore(maxKeys);
}
