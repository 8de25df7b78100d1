import type { RuleSet } from "../../rules/rule.js";
import type { InForce } from "../interventions/in-force.js";

/** A limiter, as its instance sees it. */
export interface Member {
  readonly ruleSet: RuleSet;
  readonly troubles: ReadonlyMap<string, string>;
  readonly storeError: Error | undefined;
  readonly reloadError: Error | undefined;
  interventions(): InForce | undefined;
  interventionsChanged(): void;
  warnOnce(topic: string, message: string): void;
}
