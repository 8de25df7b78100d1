import type { RuleSet } from "../rules/rule.js";
import { printable } from "../text.js";
import { feedable, headersNeeded } from "./feedable.js";
import { type LogOptions, PROGRESS_EVERY, readLogs } from "./logs/read-logs.js";
import { count, type ReplayResult } from "./result.js";
import { Simulation } from "./simulation.js";

const sum = (values: readonly number[]): number => values.reduce((total, value) => total + value, 0);

/** Runs access logs through the rules, in time order across and within the files. */
export async function replay(
  rules: RuleSet,
  files: readonly string[],
  options: LogOptions = {},
): Promise<ReplayResult> {
  const headerNames = headersNeeded(rules);
  const logs = await readLogs(files, headerNames, options);
  try {
    const { ruleSet, notSimulated, notes } = feedable(rules, logs.absentHeaders);
    const simulation = new Simulation(ruleSet, headerNames, logs.first, logs.last);
    let done = 0;
    let possiblePreflights = 0;
    logs.forEach((entry) => {
      simulation.run(entry);
      if (entry.method === "OPTIONS") possiblePreflights++;
      if (++done % PROGRESS_EVERY === 0)
        options.onProgress?.(`Replaying: ${Math.floor((100 * done) / logs.requests)}%`);
    });
    const ruleResults = await simulation.finish();
    const { timeline, unreadable, fromProxies } = simulation;
    if (fromProxies > 0)
      notes.push(
        `${count(fromProxies)} requests came from a trusted proxy with no forwarded address in the log, and count against the proxy.`,
      );
    if (possiblePreflights > 0)
      notes.push(
        `${count(possiblePreflights)} OPTIONS requests are counted like any other. Live, CORS preflights do not spend their client's budget, so fewer may be denied.`,
      );
    if (unreadable > 0)
      notes.push(
        `${count(unreadable)} of the denied requests would have got 400 or 414, as a rule could not read them.`,
      );
    return {
      requests: logs.requests,
      allowed: sum(timeline.allowed),
      denied: sum(timeline.denied),
      skipped: logs.skipped,
      firstSkipped: logs.firstSkipped,
      from: new Date(logs.first).toISOString(),
      to: new Date(logs.last).toISOString(),
      rules: ruleResults,
      notSimulated,
      notes: [...logs.notes, ...notes, ...simulation.notes.map(printable)],
      timeline,
    };
  } finally {
    logs.close();
  }
}
