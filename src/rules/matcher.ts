import { inRanges, type Range } from "./address.js";
import { type Attribute, isFromApp, textOf } from "./attribute.js";
import type { Reading } from "./readings.js";
import { matchesRoute, parameterOf, type Route } from "./route.js";
import { type Subject, Unreadable } from "./subject.js";

export interface Condition {
  readonly attribute: Attribute;
  readonly values: ReadonlySet<string>;
}

/** Holds when everything that it names does. */
export interface Clause {
  /** Holds `HEAD` wherever it holds `GET`. */
  readonly methods: readonly string[] | undefined;
  readonly route: Route | undefined;
  readonly ranges: readonly Range[] | undefined;
  readonly conditions: readonly Condition[];
}

/** Holds when any clause does. */
export interface Matcher {
  readonly clauses: readonly Clause[];
  readonly attributes: readonly Attribute[];
  readonly readsPath: boolean;
}

/** A reading of the target, and the route that it matched. Empty where the path played no part. */
export interface Place {
  readonly reading: Reading | undefined;
  readonly route: Route | undefined;
}

export const NOWHERE: Place = { reading: undefined, route: undefined };

export function valueAt(subject: Subject, attribute: Attribute, { reading, route }: Place): unknown {
  if (attribute.source === "route" && route) return route.text;
  const parameter =
    attribute.source === "param" && route && reading ? parameterOf(route, reading, attribute.field) : undefined;
  return parameter ?? subject.value(attribute);
}

function conditionHolds({ attribute, values }: Condition, value: unknown): boolean {
  const isListed = (item: unknown): boolean => values.has(textOf(attribute, item) ?? "");
  if (!Array.isArray(value)) return isListed(value);
  if (!value.some(isListed)) return false;
  if (isFromApp(attribute)) return true;
  throw new Unreadable("ambiguous", attribute.name);
}

function clauseHolds(clause: Clause, subject: Subject, place: Place, needsSureAddress: boolean): boolean {
  const { methods, route, ranges, conditions } = clause;
  if (methods && !methods.includes(subject.method ?? "")) return false;
  if (route && !(place.reading && matchesRoute(route, place.reading))) return false;
  if (ranges) {
    const { address, sure } = subject.client();
    if (!address || (needsSureAddress && !sure) || !inRanges(address, ranges)) return false;
  }
  const here = route ? { reading: place.reading, route } : place;
  return conditions.every((condition) => conditionHolds(condition, valueAt(subject, condition.attribute, here)));
}

/** The first clause that holds for one reading. Throws `Unreadable` if the request leaves that open. */
export function clauseAt(
  matcher: Matcher,
  subject: Subject,
  place: Place,
  needsSureAddress: boolean,
): Clause | undefined {
  for (const clause of matcher.clauses) if (clauseHolds(clause, subject, place, needsSureAddress)) return clause;
  return undefined;
}

/** How a limit matches: by the most normalised reading that does, if any. */
export function matchAnyReading(matcher: Matcher, subject: Subject): Place | undefined {
  if (!matcher.readsPath) return clauseAt(matcher, subject, NOWHERE, false) && NOWHERE;
  for (const reading of subject.readings()) {
    // The exact reading matches nothing that its folded twin did not.
    const clause = reading.exact ? undefined : clauseAt(matcher, subject, { reading, route: undefined }, false);
    if (clause) return { reading, route: clause.route };
  }
  return undefined;
}

/** How an exemption matches: by every reading, and beyond doubt. `route` gives `param.*` its meaning. */
export function matchEveryReading(matcher: Matcher, subject: Subject, route?: Route): boolean {
  const holdsAt = (place: Place): boolean =>
    matcher.clauses.some((clause) => {
      try {
        return clauseHolds(clause, subject, place, true);
      } catch (error) {
        if (error instanceof Unreadable) return false;
        throw error;
      }
    });
  return matcher.readsPath ? subject.readings().every((reading) => holdsAt({ reading, route })) : holdsAt(NOWHERE);
}
