import { hash } from "node:crypto";
import { STYLE } from "../page/style.js";
import { formatDuration } from "../rules/duration.js";
import script from "./page/charts.ts?bundle";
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

interface Markup {
  readonly markup: string;
}
type Content = string | Markup | readonly Content[];

function render(content: Content): string {
  if (typeof content === "string") return content.replace(/[&<>"']/g, (char) => `&#${char.charCodeAt(0)};`);
  return "markup" in content ? content.markup : content.map(render).join("");
}

/** Whatever goes in as a string comes out as text. */
function markup(parts: TemplateStringsArray, ...contents: Content[]): Markup {
  return { markup: String.raw({ raw: parts }, ...contents.map(render)) };
}

function table(headings: readonly string[], rows: readonly (readonly string[])[]): Content {
  if (rows.length === 0) return "";
  const cells = (row: readonly string[]): Markup => markup`<tr>${row.map((cell) => markup`<td>${cell}</td>`)}</tr>`;
  return markup`<table class="figures"><thead><tr>${headings.map((text) => markup`<th scope="col">${text}</th>`)}</tr></thead><tbody>${rows.map(cells)}</tbody></table>`;
}

function tile(label: string, value: string): Markup {
  return markup`<div><dt>${label}</dt><dd>${value}</dd></div>`;
}

function waitFigures({ waits, requests }: RuleResult): Content {
  if (!waits) return "";
  const delays = delayFigures(waits).map(([label, delay]) => tile(label, delay));
  return markup`<p>${waitSummary(waits, requests)}</p>${delays.length > 0 ? markup`<dl class="tiles">${delays}</dl>` : ""}`;
}

function ruleSection([name, rule]: [string, RuleResult]): Markup {
  const heading = markup`<h2>${name}</h2><p class="quiet">${rule.summary}</p>`;
  if (rule.requests === 0) return markup`<section>${heading}<p>No request matched.</p></section>`;
  const limits = Object.entries(rule.suggestedLimits).map(([clients, limit]) =>
    tile(
      rule.waits ? `Limit at which ${clients} of clients never wait` : `Limit that spares ${clients} of clients`,
      suggestion(limit),
    ),
  );
  const advice = rule.waits ? markup`<p class="quiet">${LOWER_LIMIT_ADVICE}</p>` : "";
  const clients = rule.topClients.map(({ client, denied, peak }) => [
    client,
    count(denied),
    peak === null ? "" : count(peak),
  ]);
  return markup`<section>${heading}<p>${denialSummary(rule)}</p>${waitFigures(rule)}<dl class="tiles">${limits}</dl>${advice}
<h3>Clients by their peak: the least limit ${rule.waits ? "at which they never wait" : "that spares them"}</h3>
<div role="img" aria-label="Clients by their peak, against the limit" data-peaks="${JSON.stringify({ peaks: rule.peaks, limit: rule.limit })}"></div>
<div class="columns">${table(["Most denied clients", "Denied", "Peak"], clients)}${table(
    ["Most denied paths", "Denied"],
    rule.topPaths.map(({ path, denied }) => [path, count(denied)]),
  )}</div></section>`;
}

/** One page that loads nothing else. */
export function htmlReport(result: ReplayResult): string {
  const { requests, allowed, denied, timeline } = result;
  const notes = [...(result.skipped > 0 ? [skippedSummary(result)] : []), ...result.notes];
  const notSimulated = Object.entries(result.notSimulated).map(
    ([name, reason]) => markup`<li><b>${name}</b>: ${reason}</li>`,
  );
  const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-${hash("sha256", script, "base64")}'`;
  const time = (iso: string): string => iso.slice(0, 19).replace("T", " ");
  return markup`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${policy}"><title>Tidegate replay</title><style>${{ markup: STYLE }}</style></head>
<body><main><h1>Tidegate replay</h1><p class="quiet">${time(result.from)} to ${time(result.to)} UTC</p>
<section><dl class="tiles">${tile("Requests", count(requests))}${tile("Allowed", count(allowed))}${tile("Denied", `${count(denied)} (${share(denied, requests)})`)}</dl>
${notes.map((note) => markup`<p class="notice">${note}</p>`)}
<h3>Requests in each ${formatDuration(timeline.stepMs)}</h3><div role="img" aria-label="Allowed and denied requests over time" data-timeline="${JSON.stringify(timeline)}"></div></section>
${Object.entries(result.rules).map(ruleSection)}
${notSimulated.length > 0 ? markup`<section><h2>Not simulated</h2><ul>${notSimulated}</ul></section>` : ""}
</main><script>${{ markup: script }}</script></body></html>
`.markup;
}
