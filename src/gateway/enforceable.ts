import type { Source } from "../rules/attribute.js";
import type { Problem } from "../rules/problems.js";
import type { Rule, RuleSet } from "../rules/rule.js";

export type Mode = "proxy" | "forward-auth";

const USE_PROXY = "Use --upstream, or middleware in the service.";

function unreadableSources(mode: Mode): [Source, string][] {
  const sources: [Source, string][] = [
    [
      "user",
      "The gateway signs nobody in, so it has no user.*. Use a header such as header.authorization, or middleware in the service.",
    ],
    [
      "custom",
      "The gateway runs none of your code, so it has no custom.*. Use a header or query field, or middleware in the service.",
    ],
  ];
  return mode === "proxy"
    ? sources
    : [...sources, ["body", `Under --forward-auth the proxy sends no body. ${USE_PROXY}`]];
}

function settingsThatNeedTheEnd(rule: Rule): string[] {
  const used = {
    count: rule.countsFailures,
    clearOnSuccess: rule.clearOnSuccess,
    algorithm: rule.algorithm === "concurrency",
  };
  return Object.entries(used).flatMap(([name, isUsed]) => (isUsed ? name : []));
}

/** What a mode of the gateway could not enforce. Manual rules are never applied by it, and so may be anything. */
export function unenforceable({ rules, exempt, trust }: RuleSet, mode: Mode): Problem[] {
  const problems: Problem[] = [];
  const applied = rules.filter((rule) => !rule.manual);
  for (const [source, message] of unreadableSources(mode)) {
    if (exempt?.attributes.some((attribute) => attribute.source === source))
      problems.push({ path: ["exempt"], message });
    for (const { name, reads } of applied) if (reads.has(source)) problems.push({ path: ["rules", name], message });
  }
  if (mode === "proxy") return problems;

  for (const rule of applied) {
    for (const setting of settingsThatNeedTheEnd(rule)) {
      problems.push({
        path: ["rules", rule.name, setting],
        message: `Under --forward-auth nobody says how a request ended, so only requests can be counted. ${USE_PROXY}`,
      });
    }
  }
  if (!trust || (trust.hops === 0 && trust.ranges.length === 0)) {
    problems.push({
      path: ["trustedProxies"],
      message: '--forward-auth believes only a trusted proxy. Name yours, as in "trustedProxies: [loopback]".',
    });
  }
  return problems;
}
