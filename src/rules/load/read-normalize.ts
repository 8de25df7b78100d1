import { isSupportedCountry } from "libphonenumber-js/min";
import { quote } from "../../text.js";
import type { Normalizer, Normalizers } from "../attribute.js";
import { emailNormalizer, phoneNormalizer } from "../normalizers.js";
import { SOURCES } from "../sources.js";
import { type Report, show, under } from "./problems.js";
import { readAttribute } from "./read-attribute.js";

function readNormalizer(setting: unknown, report: Report): Normalizer | undefined {
  const [kind, written, ...rest] = typeof setting === "string" ? setting.trim().toLowerCase().split(/\s+/) : [];
  const region = written?.toUpperCase();
  if (kind === "email" && region === undefined) return emailNormalizer;
  if (kind !== "phone" || rest.length > 0)
    report(`Expected "email", or "phone" and a region, but found ${show(setting)}.`);
  else if (region === undefined) report('Name the region of numbers that have no country code, as in "phone CN".');
  else if (isSupportedCountry(region)) return phoneNormalizer(region);
  else report(`${quote(region)} is not a region. Write its two letters from ISO 3166, such as CN, US or GB.`);
  return undefined;
}

export function readNormalize(settings: Record<string, unknown>, report: Report): Normalizers {
  const normalizers = new Map<string, Normalizer>();
  for (const [name, setting] of Object.entries(settings)) {
    const here = under(report, name);
    const attribute = readAttribute(name, here);
    const normalizer = readNormalizer(setting, here);
    if (attribute && !SOURCES[attribute.source].hasFields)
      here(`${attribute.name} is no phone number or e-mail address. Name a field, such as body.phone.`);
    else if (attribute && normalizer) normalizers.set(attribute.name, normalizer);
  }
  return normalizers;
}
