import type { Attribute } from "../../rules/attribute.js";
import { bodyField, formField, type FormFields } from "../../rules/fields.js";
import type { Incoming } from "./incoming.js";

const HEADERS = ["x-http-method-override", "x-http-method", "x-method-override"];
export const METHOD_FIELDS = ["_method", "_METHOD", "_HttpMethod"].map((field): Attribute => ({
  name: `body.${field}`,
  source: "body",
  field,
  steps: [field],
}));

/** The methods that a request asks to be taken for. `parsedBody` is what the app has already read, if anything. */
export function askedMethods(incoming: Incoming, query: FormFields, parsedBody: unknown): string[] {
  const asked = [
    ...HEADERS.map((name) => incoming.header(name)),
    ...METHOD_FIELDS.flatMap((field) => [formField(query, field), bodyField(parsedBody, field)]).flat(),
  ];
  return asked.flatMap((text) => (typeof text === "string" ? text.toUpperCase().split(/[\s,]+/) : []));
}
