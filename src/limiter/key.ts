import type { Attribute } from "../rules/attribute.js";
import { SOURCES } from "../rules/sources.js";
import { printable, shorten } from "../text.js";

// A key is its parts joined. Redis keys are digests of this text, so its form is part of their format.

const MARK = "\0";
const STAND_IN = `${MARK}@`;
const PREFLIGHT = `${MARK}?`;

/** A value as a part of a key. It never equals a stand-in. */
export function valuePart(text: string): string {
  return text.charCodeAt(0) === 0 ? MARK + text : text;
}

/** The part that takes the place of an absent value. */
export function standInPart(clientId: string): string {
  return STAND_IN + clientId;
}

export function isStandIn(part: string): boolean {
  return part.startsWith(STAND_IN);
}

export function joinParts(parts: readonly string[]): string {
  if (parts.length === 1) return parts[0]!;
  let key = "";
  for (const part of parts) key += `${part.length}:${part}`;
  return key;
}

/** The key under which a client's CORS preflights are counted apart. It has the same parts, and equals no client's key. */
export function preflightKey(key: string): string {
  return PREFLIGHT + key;
}

export function splitKey(key: string, count: number): string[] {
  if (key.startsWith(PREFLIGHT)) return splitKey(key.slice(PREFLIGHT.length), count);
  if (count === 1) return [key];
  const parts: string[] = [];
  for (let at = 0; parts.length < count;) {
    const start = key.indexOf(":", at) + 1;
    at = start + Number(key.slice(at, start - 1));
    parts.push(key.slice(start, at));
  }
  return parts;
}

/** Shows at most a quarter of a value, and not its length. */
function mask(text: string): string {
  const shown = Math.min(2, Math.floor(text.length / 8));
  return `${text.slice(0, text.length < 3 ? 0 : Math.max(1, shown))}***${shown > 0 ? text.slice(-shown) : ""}`;
}

/** A key's values by attribute, and `request` for a budget of preflights. Masked, they are fit for a log or a page. */
export function describeKey(attributes: readonly Attribute[], key: string, masked: boolean): Record<string, string> {
  const parts = splitKey(key, attributes.length);
  const describePart = (part: string, { source }: Attribute): string => {
    if (isStandIn(part)) return `(absent, from ${printable(part.slice(STAND_IN.length))})`;
    const text = part.startsWith(MARK) ? part.slice(1) : part;
    if (!masked) return text;
    return printable(SOURCES[source].masked ? mask(text) : shorten(text, 200));
  };
  const values = Object.fromEntries(
    attributes.map((attribute, i) => [attribute.name, describePart(parts[i]!, attribute)]),
  );
  return key.startsWith(PREFLIGHT) ? { ...values, request: "preflight" } : values;
}
