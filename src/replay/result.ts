/** What a replay found. `--json` prints it as it is, and docs/replay.md describes it. */
export interface ReplayResult {
  requests: number;
  allowed: number;
  denied: number;
  skipped: number;
  firstSkipped: { file: string; line: number }[];
  from: string;
  to: string;
  rules: Record<string, RuleResult>;
  /** The reason for each rule that the logs cannot feed. */
  notSimulated: Record<string, string>;
  notes: string[];
  timeline: Timeline;
}

export interface Timeline {
  start: number;
  stepMs: number;
  allowed: number[];
  denied: number[];
}

export interface RuleResult {
  summary: string;
  limit: number;
  shadow: boolean;
  requests: number;
  denied: number;
  clients: number;
  clientsDenied: number;
  /** Only for a rule that can hold requests. Its suggested limits and peaks are then those under which nobody waits. */
  waits?: WaitResult;
  /** `null` where no limit would do. */
  suggestedLimits: Record<"99%" | "99.9%" | "100%", number | null>;
  topClients: { client: string; denied: number; peak: number | null }[];
  topPaths: { path: string; denied: number }[];
  /** For each peak, in rising order, the number of clients that have it. */
  peaks: [peak: number, clients: number][];
}

export interface WaitResult {
  held: number;
  /** Those of the held requests that were then denied, by any rule. */
  deniedAfterWaiting: number;
  /** Over all held requests. `null` if there were none. */
  delayMs: { median: number; p95: number; longest: number } | null;
}

export const count = (value: number): string => value.toLocaleString("en-US");

export function share(part: number, whole: number): string {
  const percent = (100 * part) / (whole || 1);
  return percent > 0 && percent < 0.01 ? "<0.01%" : `${Number(percent.toFixed(2))}%`;
}

export function denialSummary(rule: RuleResult): string {
  const requests = `${count(rule.denied)} of ${count(rule.requests)} requests (${share(rule.denied, rule.requests)})`;
  return `${rule.shadow ? "Would deny" : "Denied"} ${requests}, from ${count(rule.clientsDenied)} of ${count(rule.clients)} clients.`;
}

export function waitSummary({ held, deniedAfterWaiting }: WaitResult, requests: number): string {
  if (held === 0) return "Held no request.";
  return `Held ${count(held)} of ${count(requests)} requests (${share(held, requests)}), of which ${count(deniedAfterWaiting)} ${deniedAfterWaiting === 1 ? "was" : "were"} denied after waiting.`;
}

export function delayFigures({ delayMs }: WaitResult): [label: string, delay: string][] {
  if (!delayMs) return [];
  const shown = (ms: number): string => (ms < 1000 ? `${ms} ms` : `${count(ms / 1000)} s`);
  return [
    ["Median delay", shown(delayMs.median)],
    ["95th percentile", shown(delayMs.p95)],
    ["Longest delay", shown(delayMs.longest)],
  ];
}

export const LOWER_LIMIT_ADVICE =
  "A lower limit may do, if a wait is acceptable. Replay it to see the delays and denials.";

export function skippedSummary({ skipped, firstSkipped }: ReplayResult): string {
  const places = firstSkipped
    .map(({ file, line }, i) => (file === firstSkipped[i - 1]?.file ? line : `${file} line ${line}`))
    .join(", ");
  return `Skipped ${count(skipped)} unreadable ${skipped === 1 ? "line" : "lines"}: ${places}${skipped > firstSkipped.length ? ", …" : ""}`;
}

export function suggestion(limit: number | null): string {
  return limit === null ? "none" : count(limit);
}
