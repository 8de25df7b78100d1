import { checkOptionNames, TidegateError } from "../../errors.js";
import type { Claim, Clock, Settlement, Store, StoredRule, StoreHost, Verdict } from "../contract.js";
import { charge, describe, lock, settle, waitToFit } from "./budget.js";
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
    const now = clock.now();
    const tables: Table[] = [];
    const verdicts: Verdict[] = [];
    let granted = true;
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const table = this.tables.open(claim.rule, clock);
      const verdict = judge(table, (this.states[i] ??= emptyState()), claim, table.timeFor(clock, now));
      if (verdict.retryAfterMs > 0 && !claim.rule.shadow) granted = false;
      tables.push(table);
      verdicts.push(verdict);
    }
    for (let i = 0; i < claims.length; i++) {
      conclude(tables[i]!, this.states[i]!, claims[i]!, verdicts[i]!, granted, trial);
    }
    if (this.evictions.length > 0) this.reportEvictions();
    return verdicts;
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

function judge(table: Table, state: State, claim: Claim, at: number): Verdict {
  table.load(claim.key, state);
  const retryAfterMs = waitToFit(table.algorithm, state, claim, at);
  return { retryAfterMs, remaining: 0, resetMs: 0, lockedForMs: 0, receipt: 0, at, fallback: undefined };
}

function conclude(table: Table, state: State, claim: Claim, verdict: Verdict, granted: boolean, trial: boolean): void {
  if (verdict.retryAfterMs > 0) {
    if (!claim.rule.countsFailures) verdict.lockedForMs = lock(state, claim, verdict.retryAfterMs, verdict.at);
    verdict.retryAfterMs = Math.max(verdict.retryAfterMs, verdict.lockedForMs);
  } else if (granted && claim.cost > 0) {
    charge(table.algorithm, state, claim, claim.cost, verdict.at);
    verdict.receipt = state.generation;
  }
  describe(table.algorithm, state, claim, verdict);
  if (!trial && (verdict.receipt > 0 || verdict.lockedForMs > 0)) table.save(state, verdict.at);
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
