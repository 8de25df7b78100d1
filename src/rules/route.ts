import { quote } from "../text.js";
import type { Report } from "./problems.js";
import { encodeNonAscii, foldSegment, type Reading, segmentsOf } from "./readings.js";

export const ONE = Symbol("one segment");
export const ANY = Symbol("any number of segments");
type Part = string | typeof ONE | typeof ANY;

/** A path pattern such as `/export/:report`. */
export interface Route {
  readonly text: string;
  /** For readings that are decoded and in lower case. Never ends with an empty segment. */
  readonly folded: readonly Part[];
  /** For the reading as it was sent. */
  readonly exact: readonly Part[];
  /** The name of each `:name` part, by position. */
  readonly names: readonly (string | undefined)[];
}

const PARAMETER = /^:(\w+)$/;

export function readRoute(text: string, report: Report): Route | undefined {
  const segments = segmentsOf(text);
  const odd = segments.find((part) => /^:|[*{}]/.test(part) && !/^\*\*?$/.test(part) && !PARAMETER.test(part));
  if (!text.startsWith("/")) {
    report(`${quote(text)} is not a path. Start it with "/", as in "/login" or "POST /api/**".`);
  } else if (/[?#]/.test(text)) {
    report(
      `${quote(text)} has a query or fragment, which is never part of a path. Write { path: /search, query.q: x }.`,
    );
  } else if (/\s/.test(text)) {
    report(`${quote(text)} has a space. Put several routes in a list; a space within a path is %20.`);
  } else if (odd !== undefined) {
    report(`${quote(odd)} in ${quote(text)} is not a pattern. A wildcard is a whole segment: ":name", "*" or "**".`);
  } else if (/\/\/|\/\.\.?(\/|$)/.test(text)) {
    report(`${quote(text)} has an empty or dot segment. Write the plain path: its other spellings are covered.`);
  } else {
    const exact = segments.map((part): Part => (part === "**" ? ANY : /^[*:]/.test(part) ? ONE : encodeNonAscii(part)));
    const folded = exact
      .filter((part) => part !== "")
      .map((part) => (typeof part === "string" ? foldSegment(part) : part));
    return { text, folded, exact, names: segments.map((part) => PARAMETER.exec(part)?.[1]) };
  }
  return undefined;
}

/** Backtracks to the latest `**` only, so the work is at most parts × segments. */
function matchParts(
  parts: readonly Part[],
  segments: readonly string[],
  length: number,
  positions?: number[],
): boolean {
  let part = 0;
  let segment = 0;
  let resumePart = -1;
  let resumeSegment = 0;
  while (segment < length) {
    if (parts[part] === ANY) {
      resumePart = ++part;
      resumeSegment = segment;
    } else if (parts[part] === ONE || parts[part] === segments[segment]) {
      if (positions) positions[part] = segment;
      part++;
      segment++;
    } else if (resumePart >= 0) {
      part = resumePart;
      segment = ++resumeSegment;
    } else {
      return false;
    }
  }
  while (parts[part] === ANY) part++;
  return part === parts.length;
}

/** If `positions` is given, it receives the segment that each part matched. */
export function matchesRoute(route: Route, { segments, exact }: Reading, positions?: number[]): boolean {
  if (exact) return matchParts(route.exact, segments, segments.length, positions);
  const bothEndInSlash = route.exact.length > route.folded.length && segments.at(-1) === "";
  return matchParts(route.folded, segments, segments.length - (bothEndInSlash ? 1 : 0), positions);
}

export function parameterOf(route: Route, reading: Reading, name: string): string | undefined {
  const part = route.names.indexOf(name);
  const positions: number[] = [];
  if (part < 0 || !matchesRoute(route, reading, positions)) return undefined;
  const segment = reading.segments[positions[part]!]!;
  return reading.exact ? foldSegment(segment) : segment;
}
