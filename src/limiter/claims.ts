import { TidegateError } from "../errors.js";
import { type Attribute, methodKey, textOf } from "../rules/attribute.js";
import { clauseAt, matchAnyReading, matchEveryReading, NOWHERE, type Place, valueAt } from "../rules/matcher.js";
import { show } from "../rules/problems.js";
import { needsSettling, type Override, type Rule } from "../rules/rule.js";
import { type Subject, Unreadable } from "../rules/subject.js";
import type { Claim, Clock } from "../stores/contract.js";
import { joinParts, standInPart, valuePart } from "./key.js";

/** A claim whose `limit` is `Infinity` is unlimited, and never reaches the store. */
export interface RuleClaim extends Claim {
  readonly rule: Rule;
  readonly burst: number | undefined;
  /** The limit is an override's, and not the rule's own. */
  readonly overridden: boolean;
}

export function checkCost(cost: unknown): number {
  if (Number.isSafeInteger(cost) && (cost as number) >= 0) return cost as number;
  throw new TidegateError(
    "TG_BAD_COST",
    `A cost must be a whole number from 0, not ${show(cost)}. Round it up, or count in a smaller unit.`,
  );
}

/** `limit` and `burst` are those of overrides, if any. */
export function newClaim(
  rule: Rule,
  key: string,
  cost: number,
  held: boolean,
  limit?: number,
  burst = rule.burst,
): RuleClaim {
  const inForce = limit ?? rule.limit;
  // A bucket that never refills holds nothing.
  const capacity = inForce === 0 ? 0 : (burst ?? inForce);
  return { rule, key, cost, limit: inForce, capacity, held, burst, overridden: limit !== undefined };
}

function firstSetting(
  overrides: readonly Override[],
  name: "limit" | "burst" | "cost",
  subject: Subject,
  place: Place,
): number | undefined {
  return overrides.find((override) => override[name] !== undefined && clauseAt(override.match, subject, place, true))?.[
    name
  ];
}

/** Where readings of the target differ in cost, the highest is charged. */
function costFor(rule: Rule, overrides: readonly Override[], subject: Subject, place: Place): number {
  const costAt = (at: Place): number => firstSetting(overrides, "cost", subject, at) ?? rule.cost;
  const readings = overrides.some((override) => override.match.readsPath) ? subject.readings() : [];
  if (readings.length === 0) return costAt(place);
  return Math.max(...readings.map((reading) => costAt({ reading, route: place.route })));
}

/** The claim on `key`, on the terms that the rule's overrides give this subject. A given `cost` beats them. */
export function claimWithOverrides(
  rule: Rule,
  key: string,
  subject: Subject,
  place: Place,
  clock: Clock,
  cost: number | undefined,
  held: boolean,
): RuleClaim {
  if (rule.overrides.length === 0) return newClaim(rule, key, cost ?? rule.cost, held);
  const wall = clock.wall();
  const overrides = rule.overrides.filter((override) => wall < override.until);
  const limit = firstSetting(overrides, "limit", subject, place);
  const burst = firstSetting(overrides, "burst", subject, place);
  return newClaim(rule, key, cost ?? costFor(rule, overrides, subject, place), held, limit, burst);
}

/**
 * `/users/7/..%2F8%2Fx` names user 7 to one router and user 8 to another, so neither budget would do.
 * A value that is only cut shorter, as at a `;`, is no disagreement.
 */
function checkReadingsAgree(rule: Rule, attribute: Attribute, subject: Subject, value: string): void {
  if (!rule.match || subject.readings().length <= 2) return;
  for (const reading of subject.readings()) {
    const route = clauseAt(rule.match, subject, { reading, route: undefined }, false)?.route;
    const other = route && textOf(attribute, valueAt(subject, attribute, { reading, route }));
    if (other && other !== value && !/^[;/\\\s]/.test(other.startsWith(value) ? other.slice(value.length) : "")) {
      throw new Unreadable("ambiguous", attribute.name);
    }
  }
}

function partOf(rule: Rule, attribute: Attribute, subject: Subject, place: Place): string {
  if (attribute.source === "ip") return valuePart(subject.client().id);
  if (attribute.source === "path") return (place.reading ?? subject.readings()[0]!).path;
  if (attribute.source === "method") return methodKey(subject.method ?? "");
  const text = textOf(attribute, valueAt(subject, attribute, place));
  if (place.route && (attribute.source === "param" || attribute.source === "route"))
    checkReadingsAgree(rule, attribute, subject, text ?? "");
  return text === undefined ? standInPart(subject.client().id) : valuePart(text);
}

/** Where a rule applies to a request, or `undefined`. A rule asked for by name applies whatever its `match`. */
export function placeOf(rule: Rule, subject: Subject, byName: boolean): Place | undefined {
  const place = rule.match ? (matchAnyReading(rule.match, subject) ?? (byName ? NOWHERE : undefined)) : NOWHERE;
  return place && rule.except && matchEveryReading(rule.except, subject, place.route) ? undefined : place;
}

/** Throws `Unreadable` if the request gives no one value for something that the rule needs. */
export function claimOnRequest(rule: Rule, subject: Subject, place: Place, clock: Clock, cost?: number): RuleClaim {
  const key =
    rule.key.length === 1
      ? partOf(rule, rule.key[0]!, subject, place)
      : joinParts(rule.key.map((attribute) => partOf(rule, attribute, subject, place)));
  return claimWithOverrides(rule, key, subject, place, clock, cost, needsSettling(rule) || rule.clearOnSuccess);
}
