import { placeOf } from "../../limiter/claims.js";
import { exemptionFrom, type Matcher, matchEveryReading } from "../../rules/matcher.js";
import type { Rule } from "../../rules/rule.js";
import { Unreadable } from "../../rules/unreadable.js";
import type { Visit } from "../visit.js";
import type { Mount } from "./mount.js";
import { lacksAny, neededToClaim, neededToMatch } from "./needs.js";
import { type Match, onBehalfOf, type Passage, type RouteRules } from "./passage.js";
import { isPreflight, lacksKey } from "./preflight.js";
import { RequestSubject } from "./request-subject.js";

/** Finds the rules that apply, as far as the request itself shows. It asks the app for nothing. */
export function match<Req>(mount: Mount<Req>, request: Req, visit: Visit, route: RouteRules = {}): Passage<Req> {
  const { engine, options } = mount;
  const { exempt } = engine.ruleSet;
  const subject = new RequestSubject(mount, request);
  const passage: Passage<Req> = {
    subject,
    visit,
    matches: [],
    openExemption: undefined,
    isAnswerDue: true,
    clearOf: undefined,
  };
  const rules = rulesToTry(subject, route).filter(
    (rule) => !isLeftForLater(rule, mount) && !visit.hasCharged(engine, rule),
  );
  const isExempt = exempt ? weighExemption(passage, exempt, rules) : false;
  if (isExempt === true) return passage;

  const matches: Match[] = [];
  for (const rule of rules) {
    const byName = options.rules !== undefined || route.apply?.includes(rule.name) === true;
    const found = onBehalfOf(engine, rule, () => matchRule(rule, subject, byName));
    if (found) matches.push(isExempt instanceof Unreadable ? { ...found, place: isExempt, needs: undefined } : found);
  }
  passage.matches = matches;
  return passage;
}

/** Carries on, once something has been gathered, with just the questions that were waiting for it. */
export function narrow<Req>(passage: Passage<Req>): void {
  const { subject, openExemption, matches } = passage;
  if (openExemption && openExemption.needs in subject.gathered) {
    const rules = matches.map(({ rule }) => rule);
    if (weighExemption(passage, openExemption.matcher, rules) === true) passage.matches = [];
  }
  passage.matches = passage.matches.flatMap((found) => {
    const { rule, byName, place, needs, isTentative } = found;
    if (!needs || !(needs in subject.gathered)) return found;
    const carryOn = (): Match | undefined =>
      isTentative || place instanceof Unreadable
        ? matchRule(rule, subject, byName)
        : { ...found, needs: neededToClaim(rule, subject, place) };
    return onBehalfOf(subject.mount.engine, rule, carryOn) ?? [];
  });
}

function matchRule<Req>(rule: Rule, subject: RequestSubject<Req>, byName: boolean): Match | undefined {
  const place = placeOf(rule, subject, byName);
  if (!place) return undefined;
  const isSkipped = isPreflight(subject.incoming) && lacksKey(rule, subject);
  if (isSkipped === true) return undefined;
  if (!lacksAny(rule, subject)) return { rule, byName, place, needs: undefined, isTentative: false };

  const neededToSkip = isSkipped === false ? undefined : isSkipped;
  if (place instanceof Unreadable) {
    const needs = neededToSkip ?? (rule.match && neededToMatch(rule.match, subject, false));
    return { rule, byName, place, needs, isTentative: needs !== undefined };
  }
  const toApply = neededToSkip ?? (rule.except && neededToMatch(rule.except, subject, true, place.route));
  const needs = toApply ?? neededToClaim(rule, subject, place);
  return { rule, byName, place, needs, isTentative: toApply !== undefined };
}

/** Whether the request is exempt from `rules`. If so, what an earlier mount took before it knew the user is given back. */
function weighExemption<Req>(passage: Passage<Req>, matcher: Matcher, rules: readonly Rule[]): boolean | Unreadable {
  const { subject, visit } = passage;
  const { engine } = subject.mount;
  const atStake = [...rules, ...visit.rulesCharged(engine)];
  const asker = atStake.find((rule) => !rule.shadow) ?? atStake[0];
  passage.openExemption = undefined;
  if (!asker) return false;
  const weigh = (): boolean | Unreadable => {
    const enforced = atStake.filter((rule) => !rule.shadow);
    const exemption = exemptionFrom(enforced, matcher, subject);
    const isExempt = matchEveryReading(exemption, subject);
    const needs = isExempt === false ? neededToMatch(exemption, subject, true) : undefined;
    passage.openExemption = needs && { matcher, needs };
    return isExempt;
  };
  const isExempt = onBehalfOf(engine, asker, weigh) ?? false;
  if (isExempt === true) {
    visit.giveBack(engine);
    passage.isAnswerDue = true;
  }
  return isExempt;
}

function rulesToTry<Req>(subject: RequestSubject<Req>, { apply, skip }: RouteRules): readonly Rule[] {
  const { engine, options } = subject.mount;
  const { byName, index } = engine.ruleSet;
  const matching = options.rules || skip === "all" ? [] : index.candidates(subject);
  if (!options.rules && !apply && !skip) return matching;
  const named = [...(skip === "all" ? [] : (options.rules ?? [])), ...(apply ?? [])].flatMap((name) => {
    const rule = byName.get(name);
    if (!rule)
      engine.warnOnce(
        `gone ${name}`,
        `A route asks for rule "${name}", which is not in the rules. Put it there, or change the route.`,
      );
    return rule ?? [];
  });
  return [...new Set([...matching, ...named])].filter(({ name }) => skip === "all" || !skip?.includes(name));
}

function isLeftForLater<Req>(rule: Rule, { engine, options }: Mount<Req>): boolean {
  if (!options.beforeAuth || !(rule.reads.has("user") || (rule.reads.has("custom") && !options.custom))) return false;
  if (!engine.mountedAfterAuth) {
    engine.warnOnce(
      "one mount",
      `Rule "${rule.name}" is left to a mount after authentication, and there is none. Add one without "beforeAuth".`,
    );
  }
  return true;
}
