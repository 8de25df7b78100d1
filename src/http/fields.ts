import { type Attribute, fieldOf } from "../rules/attribute.js";

export type FormFields = Iterable<readonly [name: string, value: unknown]>;

/** Routers differ on whether `#` ends the query, or even starts one, so every field after either mark counts. */
export function queryText(target: string): string {
  const start = target.search(/[?#]/);
  return start < 0 ? "" : target.slice(start + 1).replace(/#[^?&=#]*\?|#/g, "&");
}

/**
 * A field of a query or form: a list if it is repeated, or is written with brackets, which many
 * parsers read as a list or object under the plain name.
 */
export function formField(fields: FormFields, { field, steps }: Attribute): unknown {
  const nested = steps.map((step, i) => (i === 0 ? step : `[${step}]`)).join("");
  const bracketed = `[${steps.join("][")}]`;
  const values: unknown[] = [];
  let plain = true;
  for (const [name, value] of fields) {
    const exact = name === field || name === nested;
    if (exact || name.startsWith(steps.length > 1 ? nested : `${nested}[`) || name.startsWith(bracketed)) {
      values.push(value);
      plain &&= exact;
    }
  }
  return plain && values.length < 2 ? values[0] : values;
}

export function bodyField(body: unknown, attribute: Attribute): unknown {
  const isForm =
    body instanceof URLSearchParams ||
    (typeof body === "object" && body !== null && "getAll" in body && Symbol.iterator in body);
  return isForm ? formField(body as FormFields, attribute) : fieldOf(body, attribute);
}
