import { createHmac } from "node:crypto";
import { TidegateError } from "../errors.js";
import { givenClaim, textPart } from "../limiter/by-hand.js";
import { newClaim, type RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey, isStandIn, splitKey, standInPart } from "../limiter/key.js";
import { type DigestedKey, digestedKey, listLockouts } from "../limiter/lockouts.js";
import type { Attribute } from "../rules/attribute.js";
import { suggest } from "../rules/load/problems.js";
import { readAttribute } from "../rules/load/read-attribute.js";
import type { Rule } from "../rules/rule.js";
import { givenKeyText } from "../rules/sources.js";
import { MAX_BOARD_ENTRIES } from "../stores/contract.js";
import { quote } from "../text.js";
import type { Activity, StoppedKey } from "./activity.js";
import type { Query } from "./api.js";

const IP = readAttribute("ip", () => undefined)!;

/** One key under one rule, as far as this instance knows it. */
export interface Target {
  /** Opaque, and the same on every instance that has the same token. */
  readonly id: string;
  readonly rule: Rule;
  readonly digests: DigestedKey;
  /** Unset for a lockout whose key only another instance has seen. */
  claim?: RuleClaim;
  /** The claim's limit is the one that this client has. */
  isLimitKnown?: boolean;
  stopped?: StoppedKey;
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
  return {
    claim: newClaim(rule, { key: claim.key, spelling: undefined }, 0, false),
    isLimitKnown: settleLimit(rule, []),
  };
}

/** For each attribute, the parts that it may have. */
type Wanted = (rule: Rule, attribute: Attribute) => string[];

/** Finds budgets among the board's lockouts, the keys that this instance has stopped, and the keys that a query completes. */
export class Search {
  /** The query's own parts, by digest. */
  readonly knownParts = new Map<string, string>();
  private readonly targets = new Map<string, Target>();

  constructor(
    private readonly engine: Engine,
    private readonly activity: Activity,
    private readonly token: string,
  ) {}

  /** With an empty query, the latest denials and `listed` of the latest lockouts. */
  async find({ search, pairs, client }: Query, listed = MAX_BOARD_ENTRIES): Promise<Target[]> {
    if (pairs) await this.findPairs(pairs);
    else if (search !== undefined) await this.findValue(search);
    else await this.collect(undefined, () => true, client === undefined ? listed : MAX_BOARD_ENTRIES);
    if (client !== undefined) this.narrowToClient(client);
    return [...this.targets.values()];
  }

  private async findValue(value: string): Promise<void> {
    const wanted: Wanted = (rule, attribute) => [this.partOf(rule, attribute, value), this.standInFor(value)];
    await this.collect(wanted, (rule, holds) =>
      rule.key.some((attribute, i) => wanted(rule, attribute).some((part) => holds(i, part))),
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

    const partsFor = (name: string, rule: Rule, attribute: Attribute): string[] => [
      ...(attribute.name === name ? [this.partOf(rule, attribute, pairs[name]!)] : []),
      ...(name === "ip" ? [this.standInFor(pairs[name]!)] : []),
    ];
    await this.collect(
      (rule, attribute) => keyed.flatMap((name) => partsFor(name, rule, attribute)),
      (rule, holds) =>
        keyed.every((name) =>
          rule.key.some((attribute, i) => partsFor(name, rule, attribute).some((part) => holds(i, part))),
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
    const described = describeKey(rule.key, key, false);
    const values = rule.key.map(({ name }, i): [string, string] =>
      isStandIn(parts[i]!) ? ["ip", parts[i]!.slice(standInPart("").length)] : [name, described[name]!],
    );
    for (const other of this.engine.ruleSet.rules) this.complete(other, Object.fromEntries(values));
  }

  /** `holds` says whether a key's part at some position is this one. */
  private async collect(
    wanted: Wanted | undefined,
    matches: (rule: Rule, holds: (i: number, part: string) => boolean) => boolean,
    max = MAX_BOARD_ENTRIES,
  ): Promise<void> {
    const { store, ruleSet } = this.engine;
    for (const part of new Set(
      ruleSet.rules.flatMap((rule) => rule.key.flatMap((attribute) => wanted?.(rule, attribute) ?? [])),
    )) {
      this.knownParts.set(store.digest(part), part);
    }
    const isMatch = (rule: Rule, { parts }: DigestedKey): boolean =>
      matches(rule, (i, part) => this.knownParts.get(parts[i]!) === part);

    const rulesByDigest = new Map(ruleSet.rules.map((rule) => [store.digest(rule.id), rule]));
    for (const lockout of store.board ? await listLockouts(store.board, max, this.engine.time()) : []) {
      const rule = rulesByDigest.get(lockout.ruleId);
      if (!rule || !isMatch(rule, lockout)) continue;
      const target = this.targetFor(rule, lockout);
      // In memory, a key is its own digest.
      if (store.digest(lockout.key) === lockout.key)
        target.claim = newClaim(rule, { key: lockout.key, spelling: undefined }, 0, false);
    }
    for (const stopped of this.activity.stoppedKeys()) {
      const rule = ruleSet.byName.get(stopped.claim.rule.name);
      if (rule?.id !== stopped.claim.rule.id) continue;
      const digests = digestedKey(store, rule, stopped.claim.key);
      if (isMatch(rule, digests))
        Object.assign(this.targetFor(rule, digests), { stopped }, fromRequest(rule, stopped.claim));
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
    const target = this.targetFor(rule, digestedKey(this.engine.store, rule, claim.key));
    const isLimitKnown = settleLimit(rule, Object.keys(values));
    if (isLimitKnown || !target.isLimitKnown) Object.assign(target, { claim, isLimitKnown });
  }

  private targetFor(rule: Rule, digests: DigestedKey): Target {
    const id = createHmac("sha256", this.token)
      .update(digests.ruleId + digests.key)
      .digest("base64url")
      .slice(0, 22);
    return this.targets.get(id) ?? this.targets.set(id, { id, rule, digests }).get(id)!;
  }

  private partOf(rule: Rule, attribute: Attribute, value: string): string {
    return textPart(rule, attribute, value, this.engine.ruleSet.ipv6Prefix);
  }

  private standInFor(address: string): string {
    return standInPart(givenKeyText(IP, address, false, this.engine.ruleSet.ipv6Prefix));
  }
}
