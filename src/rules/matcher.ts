import type { Attribute } from "./attribute.js";
import { ClauseIndex } from "./clause-index.js";
import { type Clause, clauseHolds, NOWHERE, type Place } from "./clause.js";
import { endsInSuffix, namesWholePath, type Route } from "./route.js";
import type { Subject } from "./subject.js";
import { suffixlessReadings } from "./suffixes.js";
import { Unreadable } from "./unreadable.js";

export { type Clause, NOWHERE, type Place, valueAt } from "./clause.js";

/** Holds when any clause does. */
export interface Matcher {
  readonly clauses: readonly Clause[];
  readonly index: ClauseIndex;
  readonly attributes: readonly Attribute[];
  readonly readsPath: boolean;
  /** All that its clauses name. */
  readonly methods: readonly string[];
  /** The same without its routes that end in a suffix such as `*.js`, if it has any. */
  readonly withoutSuffixes: Matcher | undefined;
}

export function distinct(attributes: readonly Attribute[]): Attribute[] {
  return [...new Map(attributes.map((attribute) => [attribute.name, attribute])).values()];
}

export function matcherOf(clauses: readonly Clause[], attributes: readonly Attribute[]): Matcher {
  const plain = clauses.filter(({ route }) => !route || !endsInSuffix(route));
  return {
    clauses,
    index: new ClauseIndex(clauses),
    attributes: distinct(attributes),
    readsPath: clauses.some(({ route }) => route) || attributes.some(({ source }) => source === "param"),
    methods: [...new Set(clauses.flatMap(({ methods }) => methods ?? []))],
    withoutSuffixes: plain.length < clauses.length ? matcherOf(plain, attributes) : undefined,
  };
}

/** The first clause that holds for one reading, or `Unreadable` if the request leaves that in doubt. */
export function clauseAt(
  matcher: Matcher,
  subject: Subject,
  place: Place,
  isLenient: boolean,
): Clause | Unreadable | undefined {
  return matcher.index.first(subject, (clause) => {
    const holds = clauseHolds(clause, subject, place, isLenient);
    return holds === true ? clause : holds || undefined;
  });
}

/** The places at which a matcher is tried. `route` gives `param.*` its meaning. */
export function placesFor(matcher: Matcher, subject: Subject, route?: Route): readonly Place[] | Unreadable {
  if (!matcher.readsPath) return [NOWHERE];
  const readings = subject.readings();
  return readings instanceof Unreadable ? readings : readings.map((reading) => ({ reading, route }));
}

/** Where only some apps take a request: to its path without a suffix, or under the method that it asks for. */
export function furtherPlaces(matcher: Matcher, subject: Subject, usual: readonly Place[]): Place[] {
  const readings = usual.flatMap(({ reading }) => reading ?? []);
  const shorter = suffixlessReadings(readings, subject.method).map((reading) => ({ reading, route: usual[0]?.route }));
  const asked = matcher.methods.length > 0 ? subject.askedMethods?.() : undefined;
  if (!asked?.length) return shorter;
  const methods = matcher.methods.filter((method) => asked.includes(method));
  return [...shorter, ...methods.flatMap((method) => [...usual, ...shorter].map((place) => ({ ...place, method })))];
}

function firstMatch(matcher: Matcher, subject: Subject, places: readonly Place[]): Place | Unreadable | undefined {
  for (const place of places) {
    const { reading, method } = place;
    // The exact reading matches nothing that its folded twin did not.
    const clause = reading?.exact ? undefined : clauseAt(matcher, subject, place, false);
    if (clause) return clause instanceof Unreadable ? clause : { reading, route: clause.route, method };
  }
  return undefined;
}

/** How a limit matches: by the most normalised reading that does, if any. */
export function matchAnyReading(matcher: Matcher, subject: Subject): Place | Unreadable | undefined {
  const places = placesFor(matcher, subject);
  if (places instanceof Unreadable) return places;
  return firstMatch(matcher, subject, places) ?? firstMatch(matcher, subject, furtherPlaces(matcher, subject, places));
}

/** How an exemption matches: by every reading, and beyond doubt. Gives `Unreadable` only for a target that has too many. */
export function matchEveryReading(matcher: Matcher, subject: Subject, route?: Route): boolean | Unreadable {
  if (!matcher.readsPath) return holdsBeyondDoubt(matcher, subject, NOWHERE);
  const readings = subject.readings();
  if (readings instanceof Unreadable) return readings;
  for (const reading of readings) if (!holdsBeyondDoubt(matcher, subject, { reading, route })) return false;
  return true;
}

function holdsBeyondDoubt({ index }: Matcher, subject: Subject, place: Place): boolean {
  return (
    index.first(subject, (clause) => clauseHolds(clause, subject, place, true) === true || undefined, true) ?? false
  );
}

/** What of an exemption can lift these rules. Anyone can add `.js` to a path, so a suffix lifts none that names it. */
export function exemptionFrom(
  rules: readonly { readonly match: Matcher | undefined }[],
  exemption: Matcher,
  subject: Subject,
): Matcher {
  if (!exemption.withoutSuffixes) return exemption;
  const isNamed = rules.some(({ match }) => {
    const usual = match ? placesFor(match, subject) : [];
    if (!match || usual instanceof Unreadable) return false;
    const names = (place: Place) => (clause: Clause) =>
      clause.route && namesWholePath(clause.route) && clauseHolds(clause, subject, place, false) ? clause : undefined;
    return [...usual, ...furtherPlaces(match, subject, usual)].some((place) =>
      match.index.first(subject, names(place)),
    );
  });
  return isNamed ? exemption.withoutSuffixes : exemption;
}
