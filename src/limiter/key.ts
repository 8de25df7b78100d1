import type { Attribute } from "../rules/attribute.js";
import { SOURCES } from "../rules/sources.js";
import { printable, shorten } from "../text.js";
import { mask, maskedPath } from "./masks.js";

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

/** A part's value, or the address that stands in for one. */
export function readPart(part: string): { text: string; isAddress: boolean } {
  if (!part.startsWith(MARK)) return { text: part, isAddress: false };
  return isStandIn(part)
    ? { text: part.slice(STAND_IN.length), isAddress: true }
    : { text: part.slice(MARK.length), isAddress: false };
}

/** A value, fit for a log, a page or the board. */
export function shownValue({ source }: Attribute, text: string): string {
  if (SOURCES[source].masked) return printable(mask(text));
  return printable(source === "path" || source === "param" ? maskedPath(text) : shorten(text, 200));
}

/** One line of a key as it is shown. A budget of preflights has a further one, named `request`. */
export interface ShownPart {
  readonly attribute: string;
  readonly value: string;
  /** The request had no value, and `value` is the address that stood in. */
  readonly isAbsent: boolean;
}

export function shownParts(attributes: readonly Attribute[], key: string, masked = true): ShownPart[] {
  const parts = splitKey(key, attributes.length).map((part, i) => {
    const attribute = attributes[i]!;
    const { text, isAddress } = readPart(part);
    const value = isAddress ? printable(text) : masked ? shownValue(attribute, text) : text;
    return { attribute: attribute.name, value, isAbsent: isAddress };
  });
  return key.startsWith(PREFLIGHT) ? [...parts, { attribute: "request", value: "preflight", isAbsent: false }] : parts;
}

export function describePart({ value, isAbsent }: ShownPart): string {
  return isAbsent ? `(absent, from ${value})` : value;
}

/** A key's values by attribute. Masked, they are fit for a log or a page. */
export function describeKey(attributes: readonly Attribute[], key: string, masked: boolean): Record<string, string> {
  return Object.fromEntries(shownParts(attributes, key, masked).map((part) => [part.attribute, describePart(part)]));
}
