import { quote } from "../text.js";
import { parseRange, type Range } from "./address.js";
import { type Attribute, normalise, readAttribute } from "./attribute.js";
import type { Clause, Condition, Matcher } from "./matcher.js";
import { eachOf, isMap, type Report, show, suggest, under } from "./problems.js";
import { readRoute, type Route } from "./route.js";

const METHODS = (
  "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY CONNECT TRACE ACL BIND CHECKOUT COPY LINK LOCK M-SEARCH MERGE MKACTIVITY " +
  "MKCALENDAR MKCOL MOVE NOTIFY PROPFIND PROPPATCH PURGE REBIND REPORT SEARCH SOURCE SUBSCRIBE UNBIND UNLINK UNLOCK UNSUBSCRIBE"
).split(" ");

function readMethod(text: string, report: Report): string[] {
  const method = text.trim().toUpperCase();
  if (!METHODS.includes(method)) {
    report(
      `${quote(text)} is not an HTTP method. ${suggest(method, METHODS.slice(0, 7))} Leave it out to match every method.`,
    );
  }
  return method === "GET" ? ["GET", "HEAD"] : [method];
}

function readRouteClause(text: string, report: Report): Clause {
  const [, method, path = ""] = /^(?:([^\s/]+)\s+)?(.*)$/s.exec(text.trim()) ?? [];
  const methods = method === undefined ? undefined : readMethod(method, report);
  return { methods, route: readRoute(path, report), ranges: undefined, conditions: [] };
}

function readValues<T>(setting: unknown, report: Report, read: (text: string, report: Report) => T | undefined): T[] {
  const values: T[] = [];
  if (Array.isArray(setting) && setting.length === 0)
    report("An empty list matches nothing. Give a value, or remove this.");
  eachOf(setting, report, (value, reportValue) => {
    if (typeof value === "string" || typeof value === "number" || typeof value === "boolean") {
      const result = read(String(value), reportValue);
      if (result !== undefined) values.push(result);
    } else {
      reportValue(`Expected text, a number or a list of them, but found ${show(value)}.`);
    }
  });
  return values;
}

function readIp(text: string, report: Report): Range | undefined {
  const range = parseRange(text);
  if (!range)
    report(`${quote(text)} is not an address or range. Write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32.`);
  return range;
}

/** Gives one clause for each path in the map. */
function readMapClauses(map: Record<string, unknown>, report: Report, attributes: Attribute[]): Clause[] {
  let methods: string[] | undefined;
  let routes: (Route | undefined)[] = [undefined];
  let ranges: Range[] | undefined;
  const conditions: Condition[] = [];
  if (Object.keys(map).length === 0) report("An empty map would match every request. Name an attribute, or write /**.");
  if ("path" in map && "route" in map) report('"path" and "route" both take patterns. Keep one of them.');

  for (const [name, setting] of Object.entries(map)) {
    const here = under(report, name);
    const attribute = readAttribute(name, here);
    if (!attribute) continue;
    attributes.push(attribute);
    const { source } = attribute;
    if (source === "method") methods = readValues(setting, here, readMethod).flat();
    else if (source === "ip") ranges = readValues(setting, here, readIp);
    else if (source === "path" || source === "route")
      routes = readValues(setting, here, (text, at) => readRoute(text.trim(), at));
    else conditions.push({ attribute, values: new Set(readValues(setting, here, (text) => normalise(source, text))) });
  }
  // Whatever else can rule a request out goes first, so that a body is demanded only when it decides.
  conditions.sort((a, b) => Number(a.attribute.source === "body") - Number(b.attribute.source === "body"));
  return routes.map((route) => ({ methods, route, ranges, conditions }));
}

export function readMatcher(setting: unknown, report: Report): Matcher {
  const clauses: Clause[] = [];
  const attributes: Attribute[] = [];
  const read = (item: unknown, reportItem: Report): void => {
    if (Array.isArray(item)) eachOf<unknown>(item, reportItem, read);
    else if (typeof item === "string") clauses.push(readRouteClause(item, reportItem));
    else if (isMap(item)) for (const clause of readMapClauses(item, reportItem, attributes)) clauses.push(clause);
    else
      reportItem(
        `Expected a route such as "POST /login", a map of attributes or a list of those, but found ${show(item)}.`,
      );
  };
  read(setting, report);
  const readsPath = clauses.some((clause) => clause.route) || attributes.some(({ source }) => source === "param");
  return { clauses, attributes, readsPath };
}
