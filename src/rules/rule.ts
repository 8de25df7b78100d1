import type { StoredRule } from "../stores/contract.js";
import type { Attribute, Source } from "./attribute.js";
import type { Matcher } from "./matcher.js";
import type { Trust } from "./proxies.js";
import type { RuleIndex } from "./rule-index.js";

export interface Override {
  readonly match: Matcher;
  /** `Infinity` for unlimited. */
  readonly limit: number | undefined;
  readonly burst: number | undefined;
  readonly cost: number | undefined;
  /** Wall time; `Infinity` for no end. */
  readonly until: number;
}

/** A rule that has been checked, with its defaults filled in. */
export interface Rule extends StoredRule {
  readonly match: Matcher | undefined;
  readonly except: Matcher | undefined;
  readonly manual: boolean;
  readonly key: readonly Attribute[];
  readonly limit: number;
  readonly burst: number | undefined;
  readonly cost: number;
  readonly overrides: readonly Override[];
  readonly failureStatuses: readonly string[];
  readonly clearOnSuccess: boolean;
  readonly abandonAfterMs: number;
  readonly message: string | undefined;
  /** Every attribute that the rule reads, in its key or any matcher; then their kinds. */
  readonly attributes: readonly Attribute[];
  readonly reads: ReadonlySet<Source>;
}

export interface RuleSet {
  readonly rules: readonly Rule[];
  readonly byName: ReadonlyMap<string, Rule>;
  /** The rules that are not manual, by route. */
  readonly index: RuleIndex;
  readonly exempt: Matcher | undefined;
  /** Unset, an adapter may follow its framework's setting. */
  readonly trust: Trust | undefined;
  readonly clientIpHeader: string | undefined;
  readonly ipv6Prefix: number;
  readonly language: "zh" | "en" | undefined;
  readonly headers: "standard" | "legacy" | "both" | "none";
}

/** Whether a charge is only provisional until the work has ended. */
export function needsSettling(rule: StoredRule): boolean {
  return rule.countsFailures || rule.algorithm === "concurrency";
}

export function isFailureStatus(rule: Rule, status: number): boolean {
  return (
    rule.failureStatuses.includes(String(status)) || rule.failureStatuses.includes(`${Math.floor(status / 100)}xx`)
  );
}
