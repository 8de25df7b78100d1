import type { Claim } from "../budget/claim.js";
import { hashOf } from "../stores/memory/hash.js";
import type { HostedStore } from "../stores/hosted.js";
import type { RuleClaim } from "./claims.js";

// A store gets plain data: a rule without its matchers, and a key in the store's own form.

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
  const claim = { rule: rule.stored, key: store.digest(key), cost, limit, capacity, held };
  return spelling === undefined ? claim : { ...claim, spelling: storedSpelling(spelling, store) };
}

export function storedClaims(claims: readonly RuleClaim[], store: HostedStore): Claim[] {
  const stored = new Array<Claim>(claims.length);
  for (let i = 0; i < claims.length; i++) stored[i] = storedClaim(claims[i]!, store);
  return stored;
}
