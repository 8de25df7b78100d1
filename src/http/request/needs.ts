import { type Clause, clauseHolds } from "../../rules/clause.js";
import { furtherPlaces, type Matcher, type Place, placesFor } from "../../rules/matcher.js";
import { firstOverride, pricedPlaces, TERMS } from "../../rules/overrides.js";
import type { Route } from "../../rules/route.js";
import type { Rule } from "../../rules/rule.js";
import type { Supplied } from "../../rules/sources.js";
import { Unreadable } from "../../rules/unreadable.js";
import type { RequestSubject } from "./request-subject.js";

// What to gather next. Nothing is asked of the app unless it can still change the outcome.

export function lacksAny<Req>(rule: Rule, subject: RequestSubject<Req>): boolean {
  for (const { source } of rule.attributes) if (subject.lacks(source)) return true;
  return false;
}

function lackedBy<Req>({ conditions }: Clause, subject: RequestSubject<Req>): Supplied | undefined {
  return conditions.map(({ attribute }) => subject.lacks(attribute.source)).find(Boolean);
}

/** What is lacking in the first clause that nothing rules out, unless an earlier one holds. */
export function neededToMatch<Req>(
  matcher: Matcher,
  subject: RequestSubject<Req>,
  isLenient: boolean,
  route?: Route,
): Supplied | undefined {
  for (const { source } of matcher.attributes)
    if (subject.lacks(source)) return firstLackedToMatch(matcher, subject, isLenient, route);
  return undefined;
}

function firstLackedToMatch<Req>(
  matcher: Matcher,
  subject: RequestSubject<Req>,
  isLenient: boolean,
  route: Route | undefined,
): Supplied | undefined {
  const places = placesFor(matcher, subject, route);
  if (places instanceof Unreadable) return undefined;
  const neededAt = (place: Place): Supplied | "nothing" | undefined =>
    matcher.index.first(subject, (clause) => {
      const holds = clauseHolds(clause, subject, place, isLenient);
      return holds === true ? "nothing" : holds ? lackedBy(clause, subject) : undefined;
    });
  for (const place of isLenient ? places : [...places, ...furtherPlaces(matcher, subject, places)]) {
    const needed = neededAt(place);
    if (needed && needed !== "nothing") return needed;
  }
  return undefined;
}

/** What is lacking for the key of a rule that applies, or for an override that could set one of its terms. */
export function neededToClaim<Req>(rule: Rule, subject: RequestSubject<Req>, place: Place): Supplied | undefined {
  const part = rule.key.find(({ source }) => subject.lacks(source));
  if (part) return subject.lacks(part.source);
  if (!lacksAny(rule, subject)) return undefined;
  const forRaise = subject.mount.engine.interventions()?.neededByRaises(rule);
  const raiseNeeds = forRaise?.find((what) => rule.reads.has(what) && subject.lacks(what));
  if (raiseNeeds) return raiseNeeds;
  const wall = subject.mount.engine.clock.wall();
  for (const term of TERMS) {
    const table = rule.overridesOf[term];
    const priced = table && term === "cost" ? pricedPlaces(table, subject, place) : { usual: [place], further: [] };
    if (priced instanceof Unreadable) return undefined;
    for (const each of [...priced.usual, ...priced.further]) {
      const found = firstOverride(table, subject, each, wall);
      const needed = found && lackedBy(found.clause, subject);
      if (needed) return needed;
    }
  }
  return undefined;
}
