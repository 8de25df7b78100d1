import type { Attribute } from "./attribute.js";
import { type Clause, clauseHolds, type Place } from "./clause.js";
import { furtherPlaces, type Matcher, matcherOf, placesFor } from "./matcher.js";
import type { Subject } from "./subject.js";
import { Unreadable } from "./unreadable.js";

export interface Override {
  readonly match: Matcher;
  /** `Infinity` for unlimited, or the field that holds it. */
  readonly limit: number | Attribute | undefined;
  readonly burst: number | undefined;
  readonly cost: number | undefined;
  /** Wall time; `Infinity` for no end. */
  readonly until: number;
}

/** What an override may set. */
export const TERMS = ["limit", "burst", "cost"] as const;
export type Term = (typeof TERMS)[number];

/** The overrides that set one term, as one matcher. */
export interface OverrideTable {
  readonly match: Matcher;
  /** The override of each clause. */
  readonly owners: readonly Override[];
}

export function overrideTables(overrides: readonly Override[]): Partial<Record<Term, OverrideTable>> {
  const tables: Partial<Record<Term, OverrideTable>> = {};
  for (const term of TERMS) {
    const setters = overrides.filter((override) => override[term] !== undefined);
    if (setters.length === 0) continue;
    const clauses = setters.flatMap(({ match }) => match.clauses);
    const attributes = setters.flatMap(({ match }) => match.attributes);
    const owners = setters.flatMap((override) => override.match.clauses.map(() => override));
    tables[term] = { match: matcherOf(clauses, attributes), owners };
  }
  return tables;
}

export interface FoundOverride {
  readonly override: Override;
  readonly clause: Clause;
  readonly holds: true | Unreadable;
}

/** The first override in force that nothing rules out. */
export function firstOverride(
  table: OverrideTable | undefined,
  subject: Subject,
  place: Place,
  wall: number,
): FoundOverride | undefined {
  return table?.match.index.first(subject, (clause, position) => {
    const override = table.owners[position]!;
    const holds = wall < override.until && clauseHolds(clause, subject, place, true);
    return holds ? { override, clause, holds } : undefined;
  });
}

/** The places at which a request that matched at `place` is priced. */
export function pricedPlaces(
  { match }: OverrideTable,
  subject: Subject,
  { reading, route }: Place,
): { usual: readonly Place[]; further: readonly Place[] } | Unreadable {
  const read = match.readsPath ? placesFor(match, subject, route) : [];
  if (read instanceof Unreadable) return read;
  const usual = read.length > 0 ? read : [{ reading, route }];
  return { usual, further: furtherPlaces(match, subject, usual) };
}
