import { quote } from "../text.js";
import { type Attribute, isFromApp, isFromClient, readAttribute } from "./attribute.js";
import { readDuration } from "./duration.js";
import type { Matcher } from "./matcher.js";
import { eachOf, isMap, type Report, show, under } from "./problems.js";
import { readMatcher } from "./read-matcher.js";
import { readTiming } from "./read-timing.js";
import type { Override, Rule } from "./rule.js";
import { isMissing, OVERRIDE_SETTINGS, readSettings, RULE_SETTINGS } from "./schema.js";

/** What a structured header field can hold without escapes. */
export const RULE_NAME = /^(?! )[ !#-[\]-~]{1,64}(?<! )$/;
const DEFAULT_ABANDON_AFTER_MS = 300_000;

function readKey(setting: string | string[], report: Report): Attribute[] {
  const key: Attribute[] = [];
  eachOf(setting, report, (name, reportPart) => {
    const attribute = readAttribute(name, reportPart);
    if (key.some((part) => part.name === attribute?.name))
      reportPart(`${quote(name)} is in the key twice. Remove one.`);
    else if (attribute) key.push(attribute);
  });
  return key;
}

function readMatch(setting: unknown, report: Report): Matcher {
  if (Array.isArray(setting) && setting.length === 0)
    report('An empty list matches nothing. Name a route, or remove "match".');
  return readMatcher(setting, report);
}

function readOverride(written: unknown, key: readonly Attribute[], report: Report): Override[] {
  if (!isMap(written)) {
    report(`Expected an override such as { match: { user.plan: pro }, limit: 600 }, but found ${show(written)}.`);
    return [];
  }
  const { match: setting, limit, burst, cost, until } = readSettings(OVERRIDE_SETTINGS, written, report);
  if (isMissing(written, "match")) report('"match" is missing. Say which requests the override is for.');
  if (["limit", "burst", "cost"].every((name) => isMissing(written, name))) {
    report('This override changes nothing. Set "limit", "burst" or "cost".');
  }
  const match = readMatch(setting === undefined ? "/**" : setting, under(report, "match"));
  const dependsOnRoute =
    match.clauses.some((clause) => clause.route ?? clause.methods) ||
    match.attributes.some(({ source, name }) => source === "param" && !key.some((part) => part.name === name));
  if (setting !== undefined && dependsOnRoute && (limit ?? burst) !== undefined) {
    report(
      'A budget follows who asks, so only "cost" may depend on the route or method. Give that route its own rule.',
      "match",
    );
  }
  const end = until === undefined ? Infinity : new Date(until).getTime();
  return [{ match, limit: limit === "unlimited" ? Infinity : limit, burst, cost, until: end }];
}

/** A token counts `windowMs`, and every amount must stay a safe integer. */
function checkBucket(rule: Rule, report: Report): void {
  const most = Math.floor(Number.MAX_SAFE_INTEGER / rule.windowMs);
  const check = (terms: Pick<Override, "limit" | "burst">, here: Report): void => {
    for (const name of ["limit", "burst"] as const) {
      if (terms[name] !== Infinity && (terms[name] ?? 0) > most) {
        here(`A bucket with this window counts exactly up to ${most}. Lower "${name}", or shorten the window.`, name);
      }
    }
  };
  check(rule, report);
  for (const [index, override] of rule.overrides.entries()) check(override, under(report, "overrides", index));
}

/** Settings that are each well formed, and make no sense together. */
function checkCombination(rule: Rule, report: Report): void {
  if (rule.algorithm === "token-bucket") checkBucket(rule, report);
  else {
    const index = rule.overrides.findIndex((override) => override.burst !== undefined);
    if (index >= 0) report('Only a token-bucket rule has "burst". Set "limit" instead.', "overrides", index, "burst");
  }
  if (rule.algorithm === "concurrency" && (rule.countsFailures || rule.clearOnSuccess)) {
    const name = rule.countsFailures ? "count" : "clearOnSuccess";
    report(
      `A concurrency rule counts work in flight, whatever its outcome. Move "${name}" to a rule of its own.`,
      name,
    );
  }
  if (
    rule.clearOnSuccess &&
    !rule.key.some((part) => isFromClient(part) || isFromApp(part) || part.source === "param")
  ) {
    report(
      "This needs an account in the key, such as [ip, body.username]. Otherwise one's own login would clear one's guesses at others.",
      "clearOnSuccess",
    );
  }
  if (rule.manual) return;
  const routes = rule.match?.clauses.flatMap((clause) => clause.route ?? []) ?? [];
  for (const { source, field, name } of rule.key) {
    if (source === "param" && !routes.some((route) => route.names.includes(field))) {
      report(`No route in "match" has ":${field}", so ${name} would never have a value. Add it to the route.`, "key");
    } else if (source === "route" && routes.length === 0) {
      report('"route" is the pattern that matched, and "match" has none. Add routes to "match", or use "path".', "key");
    }
  }
}

export function readRule(name: string, written: unknown, report: Report): Rule | undefined {
  if (!RULE_NAME.test(name)) {
    report("A rule's name goes into response headers. Use up to 64 ASCII characters, with no quote or backslash.");
  }
  if (!isMap(written)) {
    report(`Expected a rule such as { limit: 100, window: 1m }, but found ${show(written)}.`);
    return undefined;
  }
  const settings = readSettings(RULE_SETTINGS, written, report);
  const duration = (setting: "lockout" | "abandonAfter"): number | undefined =>
    settings[setting] === undefined ? undefined : readDuration(settings[setting], under(report, setting));
  if (isMissing(written, "limit")) report('"limit" is missing. Add one, such as "limit: 100".');
  if (
    settings.failureStatus !== undefined &&
    (settings.count ?? written.count ?? "requests") === "requests" &&
    !settings.clearOnSuccess
  ) {
    report('This has no effect while every request counts. Add "count: failures".', "failureStatus");
  }

  const algorithm = settings.algorithm ?? "sliding-window";
  const timing = readTiming(algorithm, settings, written, report);
  const key = readKey(settings.key ?? "ip", under(report, "key"));
  const match = settings.match === undefined ? undefined : readMatch(settings.match, under(report, "match"));
  const except = settings.except === undefined ? undefined : readMatcher(settings.except, under(report, "except"));
  const overrides = (settings.overrides ?? []).flatMap((item, index) =>
    readOverride(item, key, under(report, "overrides", index)),
  );
  const matchers = [match, except, ...overrides.map((override) => override.match)];
  const attributes = [...key, ...matchers.flatMap((matcher) => matcher?.attributes ?? [])];
  const { windowMs, slotMs, period, timeZone } = timing;

  const rule: Rule = {
    name,
    // Redis keys are derived from this text, so its form is part of their format.
    id: JSON.stringify([
      name,
      algorithm,
      key.map((part) => part.name),
      windowMs,
      slotMs,
      period,
      timeZone.toLowerCase(),
    ]),
    algorithm,
    windowMs,
    slotMs,
    period,
    timeZone,
    shadow: settings.mode === "shadow",
    lockoutMs: duration("lockout") ?? 0,
    countsFailures: settings.count === "failures",
    onStoreError: settings.onStoreError ?? "local",
    match,
    except,
    manual: settings.manual ?? false,
    key,
    limit: settings.limit ?? 0,
    burst: settings.burst,
    cost: settings.cost ?? 1,
    overrides,
    failureStatuses: [settings.failureStatus ?? "4xx"].flat().map((status) => String(status).toLowerCase()),
    clearOnSuccess: settings.clearOnSuccess ?? false,
    abandonAfterMs: duration("abandonAfter") ?? DEFAULT_ABANDON_AFTER_MS,
    message: settings.message,
    attributes,
    reads: new Set(attributes.map(({ source }) => source)),
  };
  checkCombination(rule, report);
  return rule;
}
