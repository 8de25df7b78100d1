import { readFile, stat } from "node:fs/promises";
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isPair,
  isScalar,
  isSeq,
  LineCounter,
  type Node,
  parseDocument,
  visit,
  type YAMLError,
} from "yaml";
import { messageOf } from "../errors.js";
import { quote } from "../text.js";
import { type Problem, RulesError, type SettingPath } from "./problems.js";
import { readRules } from "./read-rules.js";
import type { RuleSet } from "./rule.js";

const MAX_FILE_BYTES = 1_048_576;
const MAX_ALIAS_USES = 2000;

/** Problems beyond those of the rules themselves, such as a rule that a gateway cannot enforce. */
export type ExtraCheck = (rules: RuleSet) => Problem[];

export interface RulesFile {
  readonly rules: RuleSet;
  /** Gives problems their lines, and sorts them by line. */
  locate(problems: readonly Problem[]): Problem[];
}

const SYNTAX_ADVICE: Partial<Record<YAMLError["code"], string>> = {
  MULTIPLE_DOCS: 'Remove the "---" that starts a second document.',
  BLOCK_AS_IMPLICIT_KEY: 'Check the indentation here and on the next line, and put text that holds ": " in quotes.',
  RESOURCE_EXHAUSTION: "The file nests too deeply.",
};

/** Slips that are hard to see, and that make the parser complain of something else. */
const HIDDEN_CAUSES: readonly (readonly [RegExp, string])[] = [
  [/^```/m, "This line is a Markdown fence. Remove the lines of backticks."],
  [/^ *\/\//m, 'Comments start with "#", not "//".'],
  [/^ *\t+[\w-]/m, "This line is indented with a tab. Indent with spaces."],
  [/[\u00a0\u3000\uff1a]/, "This line has a no-break space, or a full-width space or colon. Type a plain one."],
];

function hiddenCause(text: string, lineAt: (offset: number) => number): Problem[] {
  const cause = HIDDEN_CAUSES.find(([pattern]) => pattern.test(text));
  return cause ? [{ path: [], line: lineAt(text.search(cause[0])), message: cause[1] }] : [];
}

function offsetOf(document: Document, path: SettingPath): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.findLast(({ key }) => isScalar(key) && String(key.value) === step)
      : undefined;
    const marker = pair ? pair.key : isSeq(node) ? node.items[Number(step)] : undefined;
    if (!isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
    node = pair ? pair.value : marker;
  }
  return offset;
}

/** Finds names given twice, and keeps numbers such as `+8613800000000` or `007` as they were typed. */
function inspect(document: Document, lineOf: (node: Node) => number): Problem[] {
  const problems: Problem[] = [];
  visit(document, {
    Map(_key, map) {
      const lines = new Map<string, number>();
      for (const { key } of map.items) {
        if (!isScalar(key)) continue;
        const name = key.source ?? String(key.value);
        const first = lines.get(name);
        if (first === undefined) lines.set(name, lineOf(key));
        else
          problems.push({
            path: [],
            line: lineOf(key),
            message: `${quote(name)} is already given on line ${first}. Rename or remove one.`,
          });
      }
    },
    Scalar(role, scalar, ancestors) {
      const owner = ancestors.findLast(isPair)?.key;
      const isText = role === "key" || (isScalar(owner) && String(owner.value).includes("."));
      if (isText && typeof scalar.value === "number") scalar.value = scalar.source;
    },
  });
  return problems;
}

/** Reads YAML, and so JSON too. Throws a `RulesError` with every problem and its line. */
export function parseRulesFile(saved: string, file: string, extraCheck?: ExtraCheck): RulesFile {
  const text = saved.replace(/\r\n?/g, "\n");
  const lineCounter = new LineCounter();
  // The library's own check for repeated keys is quadratic.
  const document = parseDocument(text, {
    lineCounter,
    merge: true,
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: "error",
  });
  const lineAt = (offset: number): number => Math.max(1, lineCounter.linePos(offset).line);
  const locate: RulesFile["locate"] = (problems) =>
    problems
      .map((problem) => ({ ...problem, line: problem.line ?? lineAt(offsetOf(document, problem.path)) }))
      .sort((a, b) => a.line - b.line);

  let problems: Problem[] = document.errors.map(({ code, message, pos }) => ({
    path: [],
    line: lineAt(pos[0]),
    message: `${message.replace(/; please use .*|\.$/, "")}. ${SYNTAX_ADVICE[code] ?? "Check the brackets, quotes and indentation."}`,
  }));
  if (problems.length > 0) throw new RulesError([...hiddenCause(text, lineAt), ...problems], file);
  try {
    problems = inspect(document, (node) => lineAt(node.range?.[0] ?? 0));
    const rules = readRules(document.toJS({ maxAliasCount: MAX_ALIAS_USES }));
    problems = problems.concat(extraCheck?.(rules) ?? []);
    if (problems.length === 0) return { rules, locate };
  } catch (error) {
    const advice = `Aliases must follow their anchor and expand at most ${MAX_ALIAS_USES} times; put text that starts with "*" in quotes.`;
    problems = problems.concat(
      error instanceof RulesError ? error.problems : { path: [], message: `${messageOf(error)}. ${advice}` },
    );
  }
  throw new RulesError(locate(problems), file);
}

export async function readRulesText(file: string): Promise<string> {
  const refuse = (message: string): RulesError => new RulesError([{ path: [], message }], file);
  const unreadable = (error: unknown): never => {
    throw refuse(`The file cannot be read (${messageOf(error)}). Check its path and permissions.`);
  };
  const stats = await stat(file).catch(unreadable);
  if (!stats.isFile()) throw refuse("This is not a file. Give the path of a YAML or JSON file.");
  if (stats.size > MAX_FILE_BYTES)
    throw refuse("The file is larger than 1 MiB. Use ranges and patterns in place of long lists.");
  const bytes = await readFile(file).catch(unreadable);
  let text;
  try {
    text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw refuse("The file is not UTF-8 text. Save it as UTF-8.");
  }
  if (text.trim() === "")
    throw refuse('The file is empty. Start with "rules: { default: { limit: 100, window: 1m } }".');
  return text;
}

export async function loadRulesFile(file: string): Promise<RulesFile> {
  return parseRulesFile(await readRulesText(file), file);
}
