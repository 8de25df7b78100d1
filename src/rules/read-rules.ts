import { isMap, type Problem, type Report, RulesError, show, under } from "./problems.js";
import { readTrust } from "./proxies.js";
import { readMatcher } from "./read-matcher.js";
import { readRule } from "./read-rule.js";
import { RuleIndex } from "./rule-index.js";
import type { RuleSet } from "./rule.js";
import { isMissing, readSettings, TOP_LEVEL_SETTINGS } from "./schema.js";

export const MAX_RULES = 2000;
/** A file with this many is no rules file, and placing each on its line would take long. */
const MAX_PROBLEMS = 500;
const MAX_VALUES = 200_000;
const MAX_DEPTH = 16;
const DEFAULT_IPV6_PREFIX = 56;

/** Bounds the work ahead. Aliases and cycles can make a small input stand for a huge one. */
function checkSize(config: Record<string, unknown>): void {
  const refuse = (message: string): never => {
    throw new RulesError([{ path: [], message }]);
  };
  let values = 0;
  const visit = (value: unknown, depth: number): void => {
    if (++values > MAX_VALUES)
      refuse(
        `The rules hold more than ${MAX_VALUES} values, with aliases expanded. Use ranges and patterns in place of long lists.`,
      );
    if (depth > MAX_DEPTH)
      refuse(`The rules nest more than ${MAX_DEPTH} levels deep, or contain themselves. Flatten the lists.`);
    if (Array.isArray(value) || isMap(value)) for (const item of Object.values(value)) visit(item, depth + 1);
  };
  const count = isMap(config.rules) ? Object.keys(config.rules).length : 0;
  if (count > MAX_RULES)
    refuse(
      `There are ${count} rules, and the most is ${MAX_RULES}. One rule with "key: [ip, route]" can serve many routes.`,
    );
  visit(config, 0);
}

/** Checks rules from any source, and throws a `RulesError` with every problem in them. */
export function readRules(config: unknown): RuleSet {
  if (!isMap(config)) {
    throw new RulesError([{ path: [], message: `Expected a map with "rules" in it, but found ${show(config)}.` }]);
  }
  checkSize(config);
  const problems: Problem[] = [];
  const report: Report = (message, ...path) => {
    if (problems.push({ path, message }) >= MAX_PROBLEMS) throw new RulesError(problems);
  };

  // Editors find a JSON file's schema under this name.
  const written = Object.fromEntries(Object.entries(config).filter(([name]) => name !== "$schema"));
  const settings = readSettings(TOP_LEVEL_SETTINGS, written, report);
  if (isMissing(config, "rules"))
    report('"rules" is missing. Start with "rules: { default: { limit: 100, window: 1m } }".');
  const rules = Object.entries(settings.rules ?? {}).flatMap(
    ([name, rule]) => readRule(name, rule, under(report, "rules", name)) ?? [],
  );
  const exempt = settings.exempt === undefined ? undefined : readMatcher(settings.exempt, under(report, "exempt"));
  const trust =
    settings.trustedProxies === undefined
      ? undefined
      : readTrust(settings.trustedProxies, under(report, "trustedProxies"));
  const clientIpHeader = settings.clientIpHeader?.toLowerCase();
  if (clientIpHeader === "forwarded") {
    report(
      "The Forwarded header is not read. Have the proxy send X-Forwarded-For, or a header that holds the address alone.",
      "clientIpHeader",
    );
  }
  if (problems.length > 0) throw new RulesError(problems);

  return {
    rules,
    byName: new Map(rules.map((rule) => [rule.name, rule])),
    index: new RuleIndex(rules.filter((rule) => !rule.manual)),
    exempt,
    trust,
    clientIpHeader,
    ipv6Prefix: settings.ipv6Prefix ?? DEFAULT_IPV6_PREFIX,
    language: settings.language,
    headers: settings.headers ?? "standard",
  };
}
