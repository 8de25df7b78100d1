import { createHmac } from "node:crypto";
import { TidegateError } from "../errors.js";
import { givenClaim, givenPart } from "../limiter/by-hand.js";
import { newClaim, type RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey, isStandIn, splitKey, standInPart } from "../limiter/key.js";
import { type Attribute, normaliseGiven, readAttribute } from "../rules/attribute.js";
import type { Rule } from "../rules/rule.js";
import { type LockedKey, MAX_INDEXED_LOCKOUTS } from "../stores/contract.js";
import type { Activity, Denial } from "./activity.js";
import type { Query } from "./api.js";

const LOCKOUTS_LISTED = 100;
const IP = readAttribute("ip", () => undefined)!;

/** One key under one rule, as far as this instance knows it. */
export interface Target {
  /** Opaque, and the same on every instance that has the same token. */
  readonly id: string;
  readonly rule: Rule;
  readonly locked: LockedKey;
  /** Unset for a lockout whose key only another instance has seen. */
  claim?: RuleClaim;
  denial?: Denial;
  lockedForMs?: number;
}

/** For each attribute, the parts that it may have. */
type Wanted = (attribute: Attribute) => string[];

/** Finds budgets among the store's lockouts, this instance's denials, and the keys that a query completes. */
export class Search {
  /** The query's own parts, by fingerprint. */
  readonly knownParts = new Map<string, string>();
  private readonly targets = new Map<string, Target>();

  constructor(
    private readonly engine: Engine,
    private readonly activity: Activity,
    private readonly token: string,
  ) {}

  /** With an empty query, the latest lockouts and denials. */
  async find({ search, pairs, client }: Query): Promise<Target[]> {
    if (pairs) await this.findPairs(pairs);
    else if (search !== undefined) await this.findValue(search);
    else await this.collect(undefined, () => true, client === undefined ? LOCKOUTS_LISTED : MAX_INDEXED_LOCKOUTS);
    if (client !== undefined) this.narrowToClient(client);
    return [...this.targets.values()];
  }

  private async findValue(value: string): Promise<void> {
    const standIn = standInPart(normaliseGiven(IP, value, this.engine.ruleSet.ipv6Prefix));
    const wanted: Wanted = (attribute) => [this.partOf(attribute, value), standIn];
    await this.collect(wanted, (rule, holds) => rule.key.some(holds), MAX_INDEXED_LOCKOUTS);
    for (const rule of this.engine.ruleSet.rules)
      if (rule.key.length === 1) this.complete(rule, { [rule.key[0]!.name]: value });
  }

  private async findPairs(given: Record<string, string>): Promise<void> {
    const refuse = (message: string): never => {
      throw new TidegateError("TG_BAD_OPTION", message);
    };
    const pairs = Object.fromEntries(
      Object.entries(given).map(([name, value]) => [readAttribute(name, refuse)!.name, value]),
    );
    const names = Object.keys(pairs);
    if (names.length === 0) refuse("Give at least one attribute and its value.");
    const wanted: Wanted = (attribute) =>
      attribute.name in pairs ? [this.partOf(attribute, pairs[attribute.name]!)] : [];
    await this.collect(wanted, (rule, holds) => rule.key.filter(holds).length === names.length, MAX_INDEXED_LOCKOUTS);
    for (const rule of this.engine.ruleSet.rules) this.complete(rule, pairs);
  }

  /** Keeps one budget, and adds those that its key's values complete. */
  private narrowToClient(id: string): void {
    const target = this.targets.get(id);
    this.targets.clear();
    if (target) this.targets.set(id, target);
    if (!target?.claim) return;
    const { rule, key } = target.claim;
    const parts = splitKey(key, rule.key.length);
    const values = Object.entries(describeKey(rule.key, key, false)).filter((_, i) => !isStandIn(parts[i]!));
    for (const other of this.engine.ruleSet.rules) this.complete(other, Object.fromEntries(values));
  }

  private async collect(
    wanted: Wanted | undefined,
    matches: (rule: Rule, holds: (attribute: Attribute, i: number) => boolean) => boolean,
    max: number,
  ): Promise<void> {
    const { store, ruleSet, clock } = this.engine;
    const fingerprints = new Map(
      ruleSet.rules
        .flatMap((rule) => rule.key)
        .map((attribute) => [attribute.name, wanted?.(attribute).map((part) => this.fingerprintOf(part)) ?? []]),
    );
    const isMatch = (rule: Rule, { parts }: LockedKey): boolean =>
      matches(rule, ({ name }, i) => fingerprints.get(name)!.includes(parts[i]!));

    const lockingRules = new Map(
      ruleSet.rules.filter((rule) => rule.lockoutMs > 0).map((rule) => [store.fingerprint(rule.id), rule]),
    );
    const lockouts =
      lockingRules.size > 0 ? await store.lockouts.find(wanted && [...this.knownParts.keys()], max, clock) : [];
    for (const lockout of lockouts) {
      const rule = lockingRules.get(lockout.ruleId);
      if (!rule || !isMatch(rule, lockout)) continue;
      const target = this.targetFor(rule, lockout);
      target.lockedForMs = lockout.remainingMs;
      const claim = this.engine.lockedHere.get(lockout.ruleId + lockout.key);
      if (claim) target.claim = { ...claim, rule };
      // In memory, a key is its own fingerprint.
      else if (store.fingerprint(lockout.key) === lockout.key) target.claim = newClaim(rule, lockout.key, 0, false);
    }
    for (const denial of [...this.activity.denials.values()].reverse()) {
      const rule = ruleSet.byName.get(denial.claim.rule.name);
      if (rule?.id !== denial.claim.rule.id) continue;
      const locked = this.engine.lockedKeyOf(denial.claim);
      if (isMatch(rule, locked))
        Object.assign(this.targetFor(rule, locked), { denial, claim: { ...denial.claim, rule } });
    }
  }

  /** Adds the rule's budget if the values give its whole key. A budget that everyone shares is nobody's. */
  private complete(rule: Rule, values: Record<string, string>): void {
    if (rule.key.length === 0 || !rule.key.every(({ name }) => name in values)) return;
    const { ruleSet, clock } = this.engine;
    const claim = givenClaim(
      ruleSet,
      rule.name,
      rule.key.map(({ name }) => values[name]!),
      { attributes: values },
      clock,
      false,
    );
    this.targetFor(rule, this.engine.lockedKeyOf(claim)).claim ??= claim;
  }

  private targetFor(rule: Rule, locked: LockedKey): Target {
    const id = createHmac("sha256", this.token)
      .update(locked.ruleId + locked.key)
      .digest("base64url")
      .slice(0, 22);
    return this.targets.get(id) ?? this.targets.set(id, { id, rule, locked }).get(id)!;
  }

  private partOf(attribute: Attribute, value: string): string {
    return givenPart("the search", attribute, value, this.engine.ruleSet.ipv6Prefix);
  }

  private fingerprintOf(part: string): string {
    const fingerprint = this.engine.store.fingerprint(part);
    this.knownParts.set(fingerprint, part);
    return fingerprint;
  }
}
