import { quote, shorten } from "../../text.js";
import type { Attribute, Normalizers, Source } from "../attribute.js";
import { SOURCES } from "../sources.js";
import { type Report, suggest } from "./problems.js";

const NAMES = Object.keys(SOURCES) as Source[];
const PLAIN = NAMES.filter((source) => !SOURCES[source].hasFields);
const GROUPS = NAMES.filter((source) => SOURCES[source].hasFields);

export const ATTRIBUTE_PATTERN = new RegExp(`^(${PLAIN.join("|")}|(${GROUPS.join("|")})\\.\\S+)$`);

const ALIASES = new Map([
  ["url", "path"],
  ["address", "ip"],
  ["hostname", "host"],
]);

export function readAttribute(written: string, report: Report, normalizers?: Normalizers): Attribute | undefined {
  const [source = "", ...steps] = written.trim().split(".");
  const field = steps.join(".");
  if (ATTRIBUTE_PATTERN.test(written.trim()) && !steps.includes("") && !written.includes(",")) {
    const folded = source === "header" ? field.toLowerCase() : field;
    const name = source === "header" ? `header.${folded}` : written.trim();
    return { name, source: source as Source, field: folded, steps, normalize: normalizers?.get(name) };
  }
  const names = [...PLAIN, ...GROUPS.map((group) => `${group}.${shorten(field, 40) || "NAME"}`)];
  const advice = /,|\S\s+\S/.test(written)
    ? "A name has no comma or space. Put several in a list, as in [ip, path]."
    : suggest(ALIASES.get(written) ?? written, names);
  report(`${quote(written)} is not an attribute. ${advice}`);
  return undefined;
}
