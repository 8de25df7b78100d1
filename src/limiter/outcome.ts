import { TidegateError } from "../errors.js";
import { show } from "../rules/problems.js";
import type { Settlement } from "../stores/contract.js";
import { checkCost, type RuleClaim } from "./claims.js";
import { isStandIn, splitKey } from "./key.js";
import type { Outcome } from "./limiter.js";

/** What is to become of a charge. */
export type Ending = Pick<Settlement, "cost" | "effect">;

export const GIVE_BACK: Ending = { cost: 0, effect: "none" };

/** `neutral` is an answer that is no failure, yet not a success that may clear a count. */
export function endingOf({ rule, key, cost }: RuleClaim, outcome: Outcome | "neutral"): Ending {
  if (outcome === "error") return { cost, effect: "none" };
  if (outcome === "failure") return { cost, effect: rule.countsFailures ? "fail" : "none" };
  // Where the address stood in for the account, the count holds guesses at other people's accounts.
  if (outcome === "success" && rule.clearOnSuccess && !splitKey(key, rule.key.length).some(isStandIn)) {
    return { cost: 0, effect: "clear" };
  }
  return { cost: rule.countsFailures ? 0 : cost, effect: "none" };
}

/** Reads the argument of `settle`. Under `count: failures`, a cost that stays charged is a failure. */
export function givenEnding(claim: RuleClaim, result: unknown = claim.cost): Ending {
  if (result === "success" || result === "failure" || result === "error") return endingOf(claim, result);
  if (typeof result === "string") {
    throw new TidegateError(
      "TG_BAD_COST",
      `settle takes a cost, "success", "failure" or "error", not ${show(result)}.`,
    );
  }
  const cost = checkCost(result);
  return { cost, effect: claim.rule.countsFailures && cost > 0 ? "fail" : "none" };
}
