import type { Attribute } from "../rules/attribute.js";
import { printable, shorten } from "../text.js";

// A key is its parts joined. Redis keys are digests of this text, so its form is part of their format.

const MARK = "\0";
const STAND_IN = `${MARK}@`;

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

export function splitKey(key: string, count: number): string[] {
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

const SECRET_SOURCES = ["header", "query", "body", "custom"];

/** A key's values by attribute. Masked, they are fit for a log or a page. */
export function describeKey(attributes: readonly Attribute[], key: string, masked: boolean): Record<string, string> {
  const parts = splitKey(key, attributes.length);
  const describePart = (part: string, { source }: Attribute): string => {
    if (isStandIn(part)) return `(absent, from ${printable(part.slice(STAND_IN.length))})`;
    const text = part.startsWith(MARK) ? part.slice(1) : part;
    if (!masked) return text;
    return printable(SECRET_SOURCES.includes(source) ? mask(text) : shorten(text, 200));
  };
  return Object.fromEntries(attributes.map((attribute, i) => [attribute.name, describePart(parts[i]!, attribute)]));
}
