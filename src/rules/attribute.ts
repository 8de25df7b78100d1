import { quote, shorten } from "../text.js";
import { groupOf, parseAddress } from "./address.js";
import { type Report, suggest } from "./problems.js";
import { encodeNonAscii, readingsOf } from "./readings.js";
import { Unreadable } from "./subject.js";

const PLAIN = ["ip", "method", "host", "path", "route"] as const;
const GROUPS = ["param", "query", "header", "body", "user", "custom"] as const;
export type Source = (typeof PLAIN)[number] | (typeof GROUPS)[number];

export interface Attribute {
  /** Such as `header.x-api-key`. */
  readonly name: string;
  readonly source: Source;
  /** What follows the source. */
  readonly field: string;
  /** The field's dotted steps, for nested objects. */
  readonly steps: readonly string[];
}

export const ATTRIBUTE_PATTERN = new RegExp(`^(${PLAIN.join("|")}|(${GROUPS.join("|")})\\.\\S+)$`);

const ALIASES = new Map([
  ["url", "path"],
  ["address", "ip"],
  ["hostname", "host"],
]);

export function readAttribute(written: string, report: Report): Attribute | undefined {
  const [source = "", ...steps] = written.trim().split(".");
  const field = steps.join(".");
  if (ATTRIBUTE_PATTERN.test(written.trim()) && !steps.includes("") && !written.includes(",")) {
    return source === "header"
      ? { name: `header.${field.toLowerCase()}`, source, field: field.toLowerCase(), steps }
      : { name: written.trim(), source: source as Source, field, steps };
  }
  const names = [...PLAIN, ...GROUPS.map((group) => `${group}.${shorten(field, 40) || "NAME"}`)];
  const advice = written.includes(",")
    ? "Put several in a list, as in [ip, path]."
    : suggest(ALIASES.get(written) ?? written, names);
  report(`${quote(written)} is not an attribute. ${advice}`);
  return undefined;
}

/** Set by the app, and so neither forged nor ambiguous. */
export function isFromApp({ source }: Attribute): boolean {
  return source === "user" || source === "custom";
}

/** Written by the client, who can send any value. */
export function isFromClient({ source }: Attribute): boolean {
  return source === "header" || source === "query" || source === "body";
}

/** Trims, and folds letter case and compatibility forms. */
export function fold(text: string): string {
  if (!/[^ -~]/.test(text)) return text.trim().toLowerCase();
  // Normalising is quadratic in a run of combining marks, so long runs are broken up as in UAX #15.
  const safe = text.replace(/[\p{M}\uff9e\uff9f]{30}/gu, "$&\u034f");
  return safe.normalize("NFKC").toLowerCase().toUpperCase().toLowerCase().normalize("NFKC").trim();
}

/** The one form that all spellings of a value share. */
export function normalise(source: Source, text: string): string {
  switch (source) {
    case "body":
    case "query":
      return fold(text);
    case "method":
      return text.toUpperCase();
    case "host":
      return text.toLowerCase().replace(/\.?(:\d*)?$/, "");
    case "param":
      return text.toLowerCase();
    case "header":
      return text.trim();
    default:
      return text;
  }
}

/** A value given by hand, in the form that it would have over HTTP. */
export function normaliseGiven({ source }: Attribute, text: string, ipv6Prefix: number): string {
  if (source === "ip") {
    const address = text.includes(":") ? parseAddress(text) : undefined;
    return address ? groupOf(address, ipv6Prefix) : text;
  }
  if (source === "path" && text.startsWith("/")) return readingsOf(encodeNonAscii(text))[0]!.path;
  return source === "method" ? methodKey(text.toUpperCase()) : normalise(source, text);
}

/** `HEAD` runs the handler of `GET`, and so shares its budget. */
export function methodKey(method: string): string {
  return method === "HEAD" ? "GET" : method;
}

/** The one normal value of an attribute, or `undefined` if it is absent or blank. Throws for a list or object. */
export function textOf(attribute: Attribute, value: unknown): string | undefined {
  if (value === undefined || value === null) return undefined;
  if (typeof value === "object" && !(isFromApp(attribute) && isIdObject(value))) {
    throw new Unreadable("ambiguous", attribute.name);
  }
  // eslint-disable-next-line @typescript-eslint/no-base-to-string -- only objects with their own text get here
  return normalise(attribute.source, String(value)) || undefined;
}

/** Such as a database's ObjectId. */
function isIdObject(value: object): boolean {
  return !Array.isArray(value) && typeof value.toString === "function" && value.toString !== Object.prototype.toString;
}

/** Follows a dotted field into an object. A list on the way is returned whole. */
export function fieldOf(root: unknown, { field, steps }: Attribute): unknown {
  let value = root;
  for (const step of steps) {
    if (typeof value !== "object" || value === null) {
      value = undefined;
      break;
    }
    if (Array.isArray(value) && !/^\d+$/.test(step)) return [value];
    value = (value as Record<string, unknown>)[step];
  }
  // A flat form may hold the dotted name itself.
  const flat = steps.length > 1 ? (root as Record<string, unknown> | null | undefined)?.[field] : undefined;
  if (flat !== undefined) return value === undefined ? flat : [value, flat];
  return typeof value === "function" ? undefined : value;
}
