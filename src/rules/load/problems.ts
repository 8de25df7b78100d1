import { closest, distance } from "fastest-levenshtein";
import { TidegateError } from "../../errors.js";
import { plural, printable, quote, shorten } from "../../text.js";

export type SettingPath = readonly (string | number)[];

export interface Problem {
  path: SettingPath;
  /** The cause and the fix. */
  message: string;
  /** Set for rules that came from a file. */
  line?: number;
}

/** Records a problem at a place in the rules, or below it. */
export interface Report {
  (message: string, ...below: SettingPath): void;
  /** Records what still loads, and may not be read as it was meant. */
  readonly warn?: (message: string, ...below: SettingPath) => void;
}

export function under(report: Report, ...path: SettingPath): Report {
  const here = (message: string, ...below: SettingPath): void => {
    report(message, ...path, ...below);
  };
  here.warn = (message: string, ...below: SettingPath): void => report.warn?.(message, ...path, ...below);
  return here;
}

const MAX_PROBLEMS_SHOWN = 100;

export function describeProblem({ path, message, line }: Problem): string {
  const setting = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${shorten(step, 80)}`)).join("");
  return printable([line && `line ${line}`, setting.replace(/^\./, ""), message].filter(Boolean).join(": "));
}

/** Everything that is wrong with a set of rules. */
export class RulesError extends TidegateError {
  override readonly name: string = "RulesError";
  readonly problems: readonly Problem[];

  constructor(problems: readonly Problem[], source = "the rules") {
    const lines = problems.slice(0, MAX_PROBLEMS_SHOWN).map(describeProblem);
    if (problems.length > lines.length) lines.push(`and ${problems.length - lines.length} more`);
    super("TG_BAD_RULES", [`${plural(problems.length, "problem")} in ${printable(source)}:`, ...lines].join("\n  "));
    this.problems = problems;
  }
}

/** Advice for a name that is not among `names`: the nearest one, or all of them if none is near. */
export function suggest(wrong: string, names: readonly string[]): string {
  const plain = (name: string): string => name.slice(0, 80).toLowerCase().replace(/[-_ ]/g, "");
  const plainNames = names.map(plain);
  const target = plain(wrong);
  const nearest = names.length > 0 ? closest(target, plainNames) : undefined;
  const index =
    nearest !== undefined && distance(target, nearest) <= Math.max(2, target.length / 3)
      ? plainNames.indexOf(nearest)
      : plainNames.findIndex((name) => target.length > 2 && (name.startsWith(target) || target.startsWith(name)));
  if (index >= 0) return `Did you mean "${names[index]!}"?`;
  return names.length > 0 ? `Use one of: ${shorten(names.join(", "), 400)}.` : "There are none.";
}

/** A wrong value, as a message shows it. */
export function show(value: unknown): string {
  if (typeof value === "string") return quote(value);
  if (value === null || value === undefined) return "nothing";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  if (Array.isArray(value)) return value.length > 0 ? "a list" : "an empty list";
  return typeof value === "object" ? "a map" : `a ${typeof value}`;
}

export function isMap(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** Visits a setting that takes one value or a list of them. */
export function eachOf<T>(value: T | readonly T[], report: Report, visit: (item: T, report: Report) => void): void {
  if (!Array.isArray(value)) visit(value as T, report);
  else for (const [index, item] of (value as readonly T[]).entries()) visit(item, under(report, index));
}
