import { type Glob, matchesGlob } from "./glob.js";
import { foldSegment, type Reading } from "./readings.js";

// Registered, so that an adapter loaded by `require` can match rules that were loaded through `import`.
export const ONE = Symbol.for("tidegate.one segment");
export const ANY = Symbol.for("tidegate.any number of segments");
export type Part = string | Glob | typeof ONE | typeof ANY;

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

/** Such as `*.js`, which any path can be given. */
export function endsInSuffix({ folded }: Route): boolean {
  const last = folded.at(-1);
  return typeof last === "object" && last.slice(1).some((piece) => piece !== "");
}

export function namesWholePath({ folded }: Route): boolean {
  return folded.at(-1) !== ANY;
}

function fits(part: Part | undefined, segment: string): boolean {
  return typeof part === "object" ? matchesGlob(part, segment) : part === ONE || part === segment;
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
    } else if (fits(parts[part], segments[segment]!)) {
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
