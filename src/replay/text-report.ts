import {
  count,
  denialSummary,
  type ReplayResult,
  type RuleResult,
  share,
  skippedSummary,
  suggestion,
} from "./result.js";

const ROWS_SHOWN = 5;

function ranking(title: string, rows: readonly (readonly [denied: number, name: string])[]): string[] {
  if (rows.length === 0) return [];
  const width = count(rows[0]![0]).length;
  return [
    `  ${title}:`,
    ...rows.slice(0, ROWS_SHOWN).map(([denied, name]) => `    ${count(denied).padStart(width)}  ${name}`),
  ];
}

function ruleLines(name: string, rule: RuleResult): string[] {
  const heading = ["", `${name}: ${rule.summary}`];
  if (rule.requests === 0) return [...heading, "  No request matched."];
  const limits = Object.entries(rule.suggestedLimits).map(([clients, limit]) => `${clients}: ${suggestion(limit)}`);
  return [
    ...heading,
    `  ${denialSummary(rule)}`,
    ...ranking(
      "Most denied clients",
      rule.topClients.map(({ denied, client }) => [denied, client]),
    ),
    ...ranking(
      "Most denied paths",
      rule.topPaths.map(({ denied, path }) => [denied, path]),
    ),
    `  The limit that leaves this share of clients untouched:  ${limits.join("   ")}`,
  ];
}

export function textReport(result: ReplayResult): string {
  const { requests, allowed, denied, from, to } = result;
  return [
    `${count(requests)} requests from ${from} to ${to}`,
    `Allowed ${count(allowed)}, denied ${count(denied)} (${share(denied, requests)}).`,
    ...(result.skipped > 0 ? [skippedSummary(result)] : []),
    ...result.notes.map((note) => `Note: ${note}`),
    ...Object.entries(result.rules).flatMap(([name, rule]) => ruleLines(name, rule)),
    ...Object.entries(result.notSimulated).flatMap(([name, reason]) => ["", `${name}: not simulated. ${reason}`]),
  ].join("\n");
}
