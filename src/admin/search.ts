import { createHmac } from "node:crypto";
import { TidegateError } from "../errors.js";
import { givenClaim, textPart } from "../limiter/by-hand.js";
import { newClaim, type RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey, isStandIn, splitKey, standInPart } from "../limiter/key.js";
import { type Attribute, normaliseGiven, readAttribute } from "../rules/attribute.js";
import { suggest } from "../rules/problems.js";
import type { Rule } from "../rules/rule.js";
import { type LockedKey, MAX_INDEXED_LOCKOUTS } from "../stores/contract.js";
import { quote } from "../text.js";
import type { Activity, Denial } from "./activity.js";
import type { Query } from "./api.js";

const IP = readAttribute("ip", () => undefined)!;

/** One key under one rule, as far as this instance knows it. */
export interface Target {
  /** Opaque, and the same on every instance that has the same token. */
  readonly id: string;
  readonly rule: Rule;
  readonly locked: LockedKey;
  /** Unset for a lockout whose key only another instance has seen. */
  claim?: RuleClaim;
  /** The claim's limit is the one that this client has. */
  isLimitKnown?: boolean;
  denial?: Denial;
}

/** Whether these attributes settle which override, if any, sets the limit. */
function settleLimit(rule: Rule, names: readonly string[]): boolean {
  return rule.overrides.every(
    ({ match, limit, burst }) =>
      (limit ?? burst) === undefined || match.attributes.every(({ name }) => names.includes(name)),
  );
}

/** A claim that a request made, under the rule as it is now. */
function fromRequest(rule: Rule, claim: RuleClaim): Pick<Target, "claim" | "isLimitKnown"> {
  if (rule === claim.rule) return { claim, isLimitKnown: true };
  return { claim: newClaim(rule, claim.key, 0, false), isLimitKnown: settleLimit(rule, []) };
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

  /** With an empty query, the latest denials and `listed` of the latest lockouts. */
  async find({ search, pairs, client }: Query, listed = MAX_INDEXED_LOCKOUTS): Promise<Target[]> {
    if (pairs) await this.findPairs(pairs);
    else if (search !== undefined) await this.findValue(search);
    else await this.collect(undefined, () => true, client === undefined ? listed : MAX_INDEXED_LOCKOUTS);
    if (client !== undefined) this.narrowToClient(client);
    return [...this.targets.values()];
  }

  private async findValue(value: string): Promise<void> {
    const wanted: Wanted = (attribute) => [this.partOf(attribute, value), this.standInFor(value)];
    await this.collect(wanted, (rule, holds) =>
      rule.key.some((attribute, i) => wanted(attribute).some((part) => holds(i, part))),
    );
    for (const rule of this.engine.ruleSet.rules)
      if (rule.key.length === 1) this.complete(rule, { [rule.key[0]!.name]: value });
  }

  private async findPairs(given: Record<string, string>): Promise<void> {
    const { rules } = this.engine.ruleSet;
    const refuse = (message: string): never => {
      throw new TidegateError("TG_BAD_OPTION", message);
    };
    const pairs = Object.fromEntries(
      Object.entries(given).map(([name, value]) => [readAttribute(name, refuse)!.name, value]),
    );
    const known = [...new Set(["ip", ...rules.flatMap((rule) => rule.attributes.map(({ name }) => name))])];
    const stranger = Object.keys(pairs).find((name) => !known.includes(name));
    if (stranger !== undefined) refuse(`No rule reads ${quote(stranger)}. ${suggest(stranger, known)}`);
    // The other pairs only feed overrides.
    const keyed = Object.keys(pairs).filter(
      (name) => name === "ip" || rules.some((rule) => rule.key.some((part) => part.name === name)),
    );
    if (keyed.length === 0) refuse("Give a value for at least one attribute of a rule's key.");

    const partsFor = (name: string, attribute: Attribute): string[] => [
      ...(attribute.name === name ? [this.partOf(attribute, pairs[name]!)] : []),
      ...(name === "ip" ? [this.standInFor(pairs[name]!)] : []),
    ];
    await this.collect(
      (attribute) => keyed.flatMap((name) => partsFor(name, attribute)),
      (rule, holds) =>
        keyed.every((name) =>
          rule.key.some((attribute, i) => partsFor(name, attribute).some((part) => holds(i, part))),
        ),
    );
    for (const rule of rules) this.complete(rule, pairs);
  }

  /** Keeps one budget, and adds those that its key's values complete. */
  private narrowToClient(id: string): void {
    const target = this.targets.get(id);
    this.targets.clear();
    if (target) this.targets.set(id, target);
    if (!target?.claim) return;
    const { rule, key } = target.claim;
    const parts = splitKey(key, rule.key.length);
    const values = Object.entries(describeKey(rule.key, key, false)).map(([name, value], i): [string, string] =>
      isStandIn(parts[i]!) ? ["ip", parts[i]!.slice(standInPart("").length)] : [name, value],
    );
    for (const other of this.engine.ruleSet.rules) this.complete(other, Object.fromEntries(values));
  }

  /** `holds` says whether a key's part at some position is this one. */
  private async collect(
    wanted: Wanted | undefined,
    matches: (rule: Rule, holds: (i: number, part: string) => boolean) => boolean,
    max = MAX_INDEXED_LOCKOUTS,
  ): Promise<void> {
    const { store, ruleSet, clock } = this.engine;
    for (const part of new Set(
      ruleSet.rules.flatMap((rule) => rule.key).flatMap((attribute) => wanted?.(attribute) ?? []),
    )) {
      this.knownParts.set(store.fingerprint(part), part);
    }
    const isMatch = (rule: Rule, { parts }: LockedKey): boolean =>
      matches(rule, (i, part) => this.knownParts.get(parts[i]!) === part);

    const lockingRules = new Map(
      ruleSet.rules.filter((rule) => rule.lockoutMs > 0).map((rule) => [store.fingerprint(rule.id), rule]),
    );
    const lockouts =
      lockingRules.size > 0 ? await store.lockouts.find(wanted && [...this.knownParts.keys()], max, clock) : [];
    for (const lockout of lockouts) {
      const rule = lockingRules.get(lockout.ruleId);
      if (!rule || !isMatch(rule, lockout)) continue;
      const target = this.targetFor(rule, lockout);
      const claim = this.engine.lockouts.claimBehind(lockout);
      if (claim) Object.assign(target, fromRequest(rule, claim));
      // In memory, a key is its own fingerprint.
      else if (store.fingerprint(lockout.key) === lockout.key) target.claim = newClaim(rule, lockout.key, 0, false);
    }
    for (const denial of [...this.activity.denials.values()].reverse()) {
      const rule = ruleSet.byName.get(denial.claim.rule.name);
      if (rule?.id !== denial.claim.rule.id) continue;
      const locked = this.engine.lockouts.keyOf(denial.claim);
      if (isMatch(rule, locked))
        Object.assign(this.targetFor(rule, locked), { denial }, fromRequest(rule, denial.claim));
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
    const target = this.targetFor(rule, this.engine.lockouts.keyOf(claim));
    const isLimitKnown = settleLimit(rule, Object.keys(values));
    if (isLimitKnown || !target.isLimitKnown) Object.assign(target, { claim, isLimitKnown });
  }

  private targetFor(rule: Rule, locked: LockedKey): Target {
    const id = createHmac("sha256", this.token)
      .update(locked.ruleId + locked.key)
      .digest("base64url")
      .slice(0, 22);
    return this.targets.get(id) ?? this.targets.set(id, { id, rule, locked }).get(id)!;
  }

  private partOf(attribute: Attribute, value: string): string {
    return textPart(attribute, value, this.engine.ruleSet.ipv6Prefix);
  }

  private standInFor(address: string): string {
    return standInPart(normaliseGiven(IP, address, this.engine.ruleSet.ipv6Prefix));
  }
}
