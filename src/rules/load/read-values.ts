import { quote } from "../../text.js";
import type { Attribute, Normalizers } from "../attribute.js";
import type { Condition } from "../clause.js";
import type { Glob } from "../glob.js";
import type { Route } from "../route.js";
import { isFromApp, matcherTextOf } from "../sources.js";
import { eachOf, type Report, show } from "./problems.js";
import { readRoute } from "./read-route.js";
import { doubtAbout, meantPaths, meantValues, takesWildcards } from "./slips.js";
import { type Environment, expand, hasVariable } from "./variables.js";

/** What all parts of the rules are read with. */
export interface Context {
  readonly normalizers: Normalizers;
  readonly environment: Environment | undefined;
  /** Called before a route or map is kept. Throws once there are too many. */
  readonly countClause: () => void;
}

export interface MatcherContext extends Context {
  /** An exemption or override is never widened by a guess at what was meant. A limit is. */
  readonly isLenient: boolean;
}

export function readValues<T>(setting: unknown, report: Report, read: (text: string, report: Report) => T[]): T[] {
  const values: T[][] = [];
  if (Array.isArray(setting) && setting.length === 0)
    report("An empty list matches nothing. Give a value, or remove this.");
  eachOf(setting, report, (value, reportValue) => {
    if (typeof value === "string" || typeof value === "number" || typeof value === "boolean")
      values.push(read(String(value), reportValue));
    else reportValue(`Expected text, a number or a list of them, but found ${show(value)}.`);
  });
  return values.flat();
}

/** What to read besides the text as it is written. */
export function alsoMeant(written: string, meant: string[], report: Report, { isLenient }: MatcherContext): string[] {
  if (meant.length === 1 && meant[0] === written) return [];
  if (!isLenient) return meant;
  const fix = meant.length === 1 ? quote(meant[0]!) : `the list [${meant.slice(0, 8).map(quote).join(", ")}]`;
  report.warn?.(`${quote(written)} matches only that very text. If you meant ${fix}, write that.`);
  return [];
}

export function readRoutes(written: string, report: Report, context: MatcherContext): Route[] {
  const { environment } = context;
  const route = readRoute(written, report, environment);
  if (!route) return [];
  const meant = alsoMeant(written, meantPaths(written), report, context);
  const doubt = (): void =>
    report.warn?.(`${quote(written)} matches only that very text. Write each route plainly, in a list.`);
  const routes = meant.flatMap((path) => readRoute(path, doubt, environment) ?? []);
  if (meant.length === 0 && meantPaths(written)[0] === written && /[<>\\，]|\.\+|\]\+|\(\d|\(\[/.test(written))
    report.warn?.(`${quote(written)} is no pattern here, and matches only that very text. Use ":name", "*" or "**".`);
  return [route, ...routes];
}

export function readCondition(
  attribute: Attribute,
  setting: unknown,
  report: Report,
  context: MatcherContext,
): Condition {
  const globs: Glob[] = [];
  const texts = readValues(setting, report, (written, here) => {
    const text = expand(written, context.environment, here);
    if (text === undefined) return [];
    if (hasVariable(written)) {
      if (!context.environment) here.warn?.(`${quote(written)} is taken as it is written. In code, use process.env.`);
      return [text];
    }
    if (context.isLenient && text.trim() === "" && !isFromApp(attribute))
      here.warn?.(
        `This matches only a blank ${attribute.name}, and not one that is left out. Give a value, or remove this.`,
      );
    const meant = alsoMeant(isFromApp(attribute) ? text : text.trim(), meantValues(attribute, text), here, context);
    for (const value of meant.length > 0 ? meant : [text]) {
      const doubt = doubtAbout(attribute, value);
      if (!context.isLenient && takesWildcards(attribute) && value.includes("*"))
        globs.push(matcherTextOf(attribute, value).toLowerCase().split("*"));
      else if (doubt) here.warn?.(`${quote(value)} matches only that very text. ${doubt}`);
    }
    return [text, ...meant];
  });
  const values = new Set(texts.map((text) => matcherTextOf(attribute, text)));
  const areVariables = context.environment ? [setting].flat().map((value) => hasVariable(String(value))) : [];
  const fromEnvironment = areVariables.includes(true) ? (areVariables.includes(false) ? "some" : "all") : undefined;
  return { attribute, values, globs: globs.length > 0 ? globs : undefined, fromEnvironment };
}
