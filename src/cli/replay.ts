import { statSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import type { Command } from "commander";
import { messageOf } from "../errors.js";
import { STANDARD_INPUT } from "../replay/log-file.js";
import { replay } from "../replay/replay.js";
import { textReport } from "../replay/text-report.js";
import { loadRulesFile } from "../rules/load/rules-file.js";
import { shorten } from "../text.js";
import { rulesOption } from "./arguments.js";

interface ReplayOptions {
  rules: string;
  json?: true;
  html?: string;
}

function showProgress(text: string): void {
  if (process.stderr.isTTY) process.stderr.write(`\r\x1b[K${shorten(text, (process.stderr.columns || 80) - 1)}`);
}

/** `--html *.log` would otherwise write the page over the first log. */
function wouldOverwriteOther(file: string): boolean {
  const existing = statSync(file, { throwIfNoEntry: false });
  return existing !== undefined && existing.size > 0 && !/\.html?$/i.test(file);
}

async function run(logs: string[], options: ReplayOptions, command: Command): Promise<void> {
  const { html } = options;
  if (logs.length === 0 && process.stdin.isTTY) command.error("error: name a log file, or pipe one in");
  if (html !== undefined && wouldOverwriteOther(html))
    command.error(`error: --html would overwrite ${html}, which is not an .html file`);
  const { rules } = await loadRulesFile(options.rules);
  const result = await replay(rules, logs.length > 0 ? logs : [STANDARD_INPUT], showProgress).finally(() => {
    showProgress("");
  });
  console.log(options.json ? JSON.stringify(result) : textReport(result));
  if (html === undefined) return;
  const { htmlReport } = await import("../replay/html-report.js");
  await writeFile(html, htmlReport(result)).catch((error: unknown) => {
    throw new Error(`Cannot write the report: ${messageOf(error)}`);
  });
  console.error(`Wrote ${html}.`);
}

export function addReplay(program: Command): void {
  program
    .command("replay")
    .description("try rules on access logs")
    .argument("[logs...]", 'log files, plain or gzip; "-" or none for standard input')
    .addOption(rulesOption())
    .option("--json", "print the result as JSON")
    .option("--html <file>", "also write a report page")
    .action(run);
}
