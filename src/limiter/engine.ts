import { messageOf, TidegateError } from "../errors.js";
import type { Rule, RuleSet } from "../rules/rule.js";
import { andThen, type Eventually } from "../runtime.js";
import {
  blankVerdict,
  type Clock,
  type LockedKey,
  type Store,
  type StoreEvents,
  type StoreHost,
  type Verdict,
} from "../stores/contract.js";
import { memoryStore } from "../stores/memory/store.js";
import { printable } from "../text.js";
import type { RuleClaim } from "./claims.js";
import { createClock } from "./clock.js";
import { Emitter, type KeyEvent, type LimiterEvents, type ReloadEvent } from "./events.js";
import { describeKey } from "./key.js";
import type { LimiterOptions } from "./limiter.js";
import { Lockouts } from "./lockouts.js";
import type { Ending } from "./outcome.js";

/** Hears of every decision. `storeMs` is how long the store took. */
export interface Observer {
  observe(claims: readonly RuleClaim[], verdicts: readonly Verdict[], storeMs: number): void;
}

const isLimited = (claim: RuleClaim): boolean => claim.limit !== Infinity;

function keyEvent({ rule, key }: RuleClaim): KeyEvent {
  return {
    rule: rule.name,
    key: describeKey(rule.key, key, true),
    unmaskedKey: () => describeKey(rule.key, key, false),
  };
}

function changesBetween(before: RuleSet, after: RuleSet): ReloadEvent {
  const changes: ReloadEvent = { added: [], removed: [], restarted: [], kept: [] };
  for (const { name, id } of after.rules) {
    const old = before.byName.get(name);
    changes[old ? (old.id === id ? "kept" : "restarted") : "added"].push(name);
  }
  changes.removed = before.rules.map(({ name }) => name).filter((name) => !after.byName.has(name));
  return changes;
}

/** The rules in force, their store and their events: what the public limiter and the HTTP layer share. */
export class Engine implements StoreHost {
  readonly clock: Clock;
  readonly store: Store;
  readonly events: Emitter = new Emitter((topic, message) => {
    this.warnOnce(topic, message);
  });
  /** Run when the limiter closes. */
  readonly cleanUps: (() => void)[] = [];
  readonly observers: Observer[] = [];
  readonly lockouts: Lockouts;
  /** Set while the store is away. */
  storeError: Error | undefined;
  /** Set while the rules file is not the one in force. */
  reloadError: Error | undefined;
  closed = false;
  /** Whether any mount can apply the rules that a `beforeAuth` one leaves. */
  mountedAfterAuth = false;
  private readonly log: (message: string) => void;
  private readonly warned = new Set<string>();

  constructor(
    public ruleSet: RuleSet,
    options: LimiterOptions,
  ) {
    this.clock = createClock(options.clock);
    this.store = options.store ?? memoryStore();
    this.log =
      options.log ??
      ((message) => {
        console.warn(message);
      });
    this.lockouts = new Lockouts(this.store, this.clock, (message) => {
      if (!this.closed) this.warnOnce("index", message);
    });
    this.events.on("eviction", ({ rule, spent }) => {
      if (spent)
        this.warnOnce(
          `full ${rule}`,
          `Rule "${rule}" is full of spent keys, and forgot one to make room. Raise maxKeys, or use Redis.`,
        );
    });
    this.events.on("storeDown", ({ error }) => {
      this.storeError = error;
      this.warn(
        `The store is away (${printable(error.message)}). Each rule follows its onStoreError until it is back.`,
      );
    });
    this.events.on("storeUp", () => {
      this.storeError = undefined;
      this.warn("The store is back.");
    });
    this.events.on("reloadError", ({ error }) => (this.reloadError = error));
    this.store.attach(this);
  }

  readonly rules = (): readonly Rule[] => this.ruleSet.rules;

  /** Whether anything listens to ordinary decisions. */
  get isWatched(): boolean {
    return this.observers.length > 0 || this.events.listeners.denied.length > 0;
  }

  emit<Name extends keyof StoreEvents>(name: Name, event: StoreEvents[Name]): void {
    this.events.emit(name, event as LimiterEvents[Name]);
  }

  warn(message: string): void {
    this.log(`tidegate: ${message}`);
  }

  hasWarned(topic: string): boolean {
    return this.warned.has(topic);
  }

  warnOnce(topic: string, message: string): void {
    if (this.hasWarned(topic)) return;
    this.warned.add(topic);
    this.warn(message);
  }

  /** Gives a verdict for each claim, and charges all of them or none. A trial charges and reports nothing. */
  take(claims: readonly RuleClaim[], trial: boolean): Eventually<Verdict[]> {
    return this.decide(claims, trial, (_claims, verdicts) => verdicts);
  }

  /** `take`, with its next step in the same turn: each promise between them would cost as much as the step. */
  decide<Result>(
    claims: readonly RuleClaim[],
    trial: boolean,
    next: (claims: readonly RuleClaim[], verdicts: Verdict[]) => Result,
  ): Eventually<Result> {
    this.checkOpen();
    const limited = claims.every(isLimited) ? claims : claims.filter(isLimited);
    const startedAt = this.observers.length > 0 ? performance.now() : 0;
    const taken = limited.length > 0 ? this.store.take(limited, this.clock, trial) : [];
    if (taken instanceof Promise)
      return taken.then((verdicts) => next(claims, this.conclude(claims, verdicts, trial, startedAt)));
    return next(claims, this.conclude(claims, taken, trial, startedAt));
  }

  /** `key` is unset if only its fingerprint is known. Gives whether it had any usage or lockout. */
  async reset(rule: Rule, key: string | undefined, locked: LockedKey): Promise<boolean> {
    this.checkOpen();
    const { store, clock } = this;
    const cleared = key === undefined ? store.resetFingerprint(rule, locked.key, clock) : store.reset(rule, key, clock);
    return (await Promise.all([cleared, rule.lockoutMs > 0 && this.lockouts.remove(locked)]))[0];
  }

  /** Never fails: the work is already done, and a charge that cannot be settled simply stands. */
  settle(claim: RuleClaim, verdict: Verdict, { cost, effect }: Ending): Eventually<void> {
    // A shadow claim that did not fit was not charged.
    if (this.closed || !isLimited(claim) || verdict.retryAfterMs > 0) return;
    const settled = andThen(this.store.settle({ claim, verdict, cost, effect }, this.clock), (lockedForMs) => {
      this.reportLockout(claim, lockedForMs);
    });
    if (!(settled instanceof Promise)) return;
    return settled.catch((error: unknown) => {
      this.warnOnce("settle", `A charge could not be settled: ${printable(messageOf(error))}`);
    });
  }

  replaceRules(ruleSet: RuleSet): ReloadEvent {
    this.checkOpen();
    const changes = changesBetween(this.ruleSet, ruleSet);
    this.ruleSet = ruleSet;
    this.reloadError = undefined;
    this.store.attach(this);
    this.events.emit("reload", changes);
    return changes;
  }

  async close(): Promise<void> {
    if (this.closed) return;
    this.closed = true;
    for (const cleanUp of this.cleanUps) cleanUp();
    await this.store.detach(this);
  }

  checkOpen(): void {
    if (this.closed)
      throw new TidegateError("TG_CLOSED", "This limiter is closed. Close the server first, then the limiter.");
  }

  private conclude(claims: readonly RuleClaim[], taken: Verdict[], trial: boolean, startedAt: number): Verdict[] {
    let next = 0;
    const verdicts =
      taken.length === claims.length
        ? taken
        : claims.map((claim) => (isLimited(claim) ? taken[next++]! : { ...blankVerdict(), remaining: Infinity }));
    if (trial) return verdicts;
    if (startedAt > 0 && claims.length > 0) {
      const storeMs = performance.now() - startedAt;
      for (const observer of this.observers) observer.observe(claims, verdicts, storeMs);
    }
    this.report(claims, verdicts);
    return verdicts;
  }

  private report(claims: readonly RuleClaim[], verdicts: readonly Verdict[]): void {
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const { retryAfterMs, lockedForMs, fallback } = verdicts[i]!;
      if (retryAfterMs === 0) continue;
      const name = claim.rule.shadow ? "shadowDenied" : "denied";
      if (this.events.listeners[name].length > 0) {
        this.events.emit(name, {
          ...keyEvent(claim),
          limit: claim.limit,
          retryAfterMs,
          degraded: fallback !== undefined,
        });
      }
      this.reportLockout(claim, lockedForMs);
    }
  }

  private reportLockout(claim: RuleClaim, durationMs: number): void {
    if (durationMs === 0 || claim.rule.shadow) return;
    void this.lockouts.add(claim, durationMs);
    if (this.events.listeners.lockout.length > 0) this.events.emit("lockout", { ...keyEvent(claim), durationMs });
  }
}
