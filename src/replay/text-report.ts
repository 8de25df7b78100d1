import {
  count,
  delayFigures,
  denialSummary,
  LOWER_LIMIT_ADVICE,
  type ReplayResult,
  type RuleResult,
  share,
  skippedSummary,
  suggestion,
  waitSummary,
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

function waitLines({ waits, requests }: RuleResult): string[] {
  if (!waits) return [];
  const delays = delayFigures(waits).map(([label, delay]) => `${label}: ${delay}`);
  return [`  ${waitSummary(waits, requests)}`, ...(delays.length > 0 ? [`  ${delays.join("   ")}`] : [])];
}

function adviceLines({ suggestedLimits, waits }: RuleResult): string[] {
  const limits = Object.entries(suggestedLimits)
    .map(([clients, limit]) => `${clients}: ${suggestion(limit)}`)
    .join("   ");
  if (!waits) return [`  The limit that leaves this share of clients untouched:  ${limits}`];
  return [`  The limit under which this share of clients never waits:  ${limits}`, `  ${LOWER_LIMIT_ADVICE}`];
}

function ruleLines(name: string, rule: RuleResult): string[] {
  const heading = ["", `${name}: ${rule.summary}`];
  if (rule.requests === 0) return [...heading, "  No request matched."];
  return [
    ...heading,
    `  ${denialSummary(rule)}`,
    ...waitLines(rule),
    ...ranking(
      "Most denied clients",
      rule.topClients.map(({ denied, client }) => [denied, client]),
    ),
    ...ranking(
      "Most denied paths",
      rule.topPaths.map(({ denied, path }) => [denied, path]),
    ),
    ...adviceLines(rule),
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
