import type { Claim, StoredRule } from "../budget/claim.js";
import type { Rule } from "../rules/rule.js";
import { hashOf } from "../stores/memory/hash.js";
import type { HostedStore } from "../stores/hosted.js";
import type { RuleClaim } from "./claims.js";

// A store gets plain data: a rule without its matchers, and a key in the store's own form.

const storedRules = new WeakMap<Rule, StoredRule>();

export function storedRule(rule: Rule): StoredRule {
  const known = storedRules.get(rule);
  if (known) return known;
  const { name, id, algorithm, windowMs, slotMs, period, timeZone } = rule;
  const { shadow, lockoutMs, countsFailures, onStoreError } = rule;
  const stored = {
    name,
    id,
    algorithm,
    windowMs,
    slotMs,
    period,
    timeZone,
    shadow,
    lockoutMs,
    laterLockoutsMs: Object.freeze([...rule.laterLockoutsMs]),
    countsFailures,
    onStoreError,
  };
  storedRules.set(rule, Object.freeze(stored));
  return stored;
}

const SPELLING_LENGTH = 11;

/** Short, and never the text itself. */
function storedSpelling(spelling: string, store: HostedStore): string {
  const digest = store.digest(spelling);
  return digest === spelling ? Object.values(hashOf(spelling)).join() : digest.slice(0, SPELLING_LENGTH);
}

export function storedClaim(
  { rule, key, spelling, cost, limit, capacity, held }: RuleClaim,
  store: HostedStore,
): Claim {
  const claim = { rule: storedRule(rule), key: store.digest(key), cost, limit, capacity, held };
  return spelling === undefined ? claim : { ...claim, spelling: storedSpelling(spelling, store) };
}
