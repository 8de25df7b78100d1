import { claimOnRequest, placeOf } from "../limiter/claims.js";
import { Engine } from "../limiter/engine.js";
import { describeKey } from "../limiter/key.js";
import { describeClause, describeLimit, describeMatcher } from "../rules/describe.js";
import { clauseAt, matchAnyReading, matchEveryReading, type Place } from "../rules/matcher.js";
import type { Rule, RuleSet } from "../rules/rule.js";
import { type Subject, Unreadable } from "../rules/subject.js";
import type { Clock } from "../stores/contract.js";
import type { Framework, Incoming } from "./incoming.js";
import { isAnonymousPreflight } from "./plan.js";
import { unreadable } from "./refusal.js";
import { RequestSubject } from "./request-subject.js";

function whyNot(rule: Rule, subject: Subject): string {
  if (rule.manual) return "it is only applied by name";
  if (rule.match && !matchAnyReading(rule.match, subject)) return `it matches only ${describeMatcher(rule.match)}`;
  return `its "except" holds: ${describeMatcher(rule.except!)}`;
}

function overrideLines(rule: Rule, subject: Subject, place: Place, clock: Clock): string[] {
  return rule.overrides.flatMap(({ match, until }, index) => {
    const readings = match.readsPath ? subject.readings() : [place.reading];
    const clause = readings
      .map((reading) => clauseAt(match, subject, { reading, route: place.route }, true))
      .find(Boolean);
    return clause
      ? `  override ${index + 1} ${until <= clock.wall() ? "has ended" : "matches"}: ${describeClause(clause)}`
      : [];
  });
}

function ruleLines(rule: Rule, subject: RequestSubject<Incoming>, clock: Clock): string[] {
  const place = rule.manual ? undefined : placeOf(rule, subject, false);
  if (!place) return [`${rule.name}: does not apply, as ${whyNot(rule, subject)}`];
  if (rule.reads.has("user") && isAnonymousPreflight(subject))
    return [`${rule.name}: does not apply, as this is a preflight with no user`];
  const claim = claimOnRequest(rule, subject, place, clock);
  const matched = rule.match ? describeClause(clauseAt(rule.match, subject, place, false)!) : "every request";
  const key = Object.entries(describeKey(rule.key, claim.key, false)).map(([name, value]) => `${name} = ${value}`);
  return [
    `${rule.name}: applies${rule.shadow ? " in shadow" : ""}, as it matches ${matched}`,
    `  key:   ${key.join(", ") || "one for everyone"}`,
    `  limit: ${describeLimit(rule, claim.limit, claim.capacity)} (${rule.algorithm}), cost ${claim.cost}`,
    ...overrideLines(rule, subject, place, clock),
  ];
}

function unlessUnreadable(name: string, isShadow: boolean, describe: () => string[]): string[] {
  try {
    return describe();
  } catch (error) {
    if (!(error instanceof Unreadable)) throw error;
    return [
      `${name}: ${isShadow ? "skips the request" : `answers ${unreadable(error, "en").status}`}, as ${error.attribute} has no one clear value`,
    ];
  }
}

/** Says in lines of text how each rule takes a request. */
export function explain(
  rules: RuleSet,
  incoming: Incoming,
  supplied: { body: unknown; user: unknown; custom: unknown },
): string[] {
  const notes: string[] = [];
  const engine = new Engine(rules, { log: (message) => notes.push(message.replace(/^tidegate/, "Note")) });
  const framework: Framework<Incoming> = {
    incoming: () => incoming,
    user: () => supplied.user,
    body: () => supplied.body,
    bodyAdvice: "",
  };
  const subject = new RequestSubject(
    { engine, framework, options: { custom: () => supplied.custom } },
    incoming,
    incoming,
    {},
  );
  return unlessUnreadable("The limiter", false, () => {
    const paths = new Set(subject.readings().map(({ path }) => path));
    const lines = [`${incoming.method} ${incoming.target} from the client ${subject.client().id}`, ...notes];
    if (paths.size > 1) lines.push(`Routers may read the path as: ${[...paths].join("  ")}`);
    if (rules.exempt && matchEveryReading(rules.exempt, subject))
      return [...lines, "", `No rule applies, as the request is exempt: ${describeMatcher(rules.exempt)}`];
    return [
      ...lines,
      "",
      ...rules.rules.flatMap((rule) =>
        unlessUnreadable(rule.name, rule.shadow, () => ruleLines(rule, subject, engine.clock)),
      ),
    ];
  });
}
