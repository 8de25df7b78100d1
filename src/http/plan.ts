import { messageOf, TidegateError } from "../errors.js";
import { checkCost, claimOnRequest, placeOf, type RuleClaim } from "../limiter/claims.js";
import { matchEveryReading, type Place } from "../rules/matcher.js";
import type { Rule } from "../rules/rule.js";
import { Unreadable } from "../rules/subject.js";
import { printable } from "../text.js";
import { type Mount, NOT_YET, type RequestSubject } from "./request-subject.js";
import type { Visit } from "./visit.js";

// Which claims a mount makes on a request.

function lateUserMessage(rule: Rule): string {
  return (
    `Rule "${rule.name}" was charged by address, and the request's user turned up afterwards. ` +
    'Mount rateLimit after authentication, and give any earlier mount "beforeAuth: true".'
  );
}

function rulesToTry<Req>({ engine, options }: Mount<Req>, subject: RequestSubject<Req>): readonly Rule[] {
  const { byName, index } = engine.ruleSet;
  const { apply, skip } = subject.circumstances;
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

/** Browsers send no credentials with a preflight. */
export function isAnonymousPreflight<Req>(subject: RequestSubject<Req>): boolean {
  return (
    subject.method === "OPTIONS" &&
    subject.incoming.header("access-control-request-method") !== undefined &&
    !subject.user()
  );
}

/**
 * A 2xx proves that the account's owner is there only if the guarded handler gave it. An odd spelling
 * or method may reach some other handler that answers 200 to anyone.
 */
function successCanClear<Req>(rule: Rule, subject: RequestSubject<Req>, place: Place): boolean {
  const { method } = subject;
  if (method === "OPTIONS" || (rule.reads.has("body") && (method === "GET" || method === "HEAD"))) return false;
  return !rule.match || !place.route || matchEveryReading(rule.match, subject);
}

function noteAnonymous<Req>(rule: Rule, { engine, framework, options }: Mount<Req>, request: Req, visit: Visit): void {
  const checkAtEnd = async (): Promise<void> => {
    if (await (options.user ? options.user(request) : framework.user(request)))
      engine.warnOnce("late user", `TG_LATE_USER: ${lateUserMessage(rule)}`);
  };
  visit.anonymous ??= { rule, engine, checkAtEnd: () => void checkAtEnd().catch(() => undefined) };
}

function claimOn<Req>(
  rule: Rule,
  mount: Mount<Req>,
  subject: RequestSubject<Req>,
  visit: Visit,
): RuleClaim | undefined {
  const { engine, options } = mount;
  const byName = options.rules !== undefined || subject.circumstances.apply?.includes(rule.name) === true;
  const place = placeOf(rule, subject, byName);
  if (!place) return undefined;
  if (rule.reads.has("user")) {
    if (isAnonymousPreflight(subject)) return undefined;
    const absent = rule.key.find((attribute) => attribute.source === "user" && subject.value(attribute) === undefined);
    if (absent && subject.user()) {
      engine.warnOnce(
        absent.name,
        `A signed-in user has no ${absent.name}, so the address stands in for rule "${rule.name}". Check the field's name.`,
      );
    } else if (absent && !rule.shadow) {
      noteAnonymous(rule, mount, subject.request, visit);
    }
  }
  if (rule.clearOnSuccess && successCanClear(rule, subject, place)) (visit.clearable ??= []).push(rule);
  // The app's function may read anything.
  if (options.cost && !options.beforeAuth && subject.circumstances.missing?.length) throw NOT_YET;
  const cost = options.cost?.(subject.request, rule.name);
  return claimOnRequest(rule, subject, place, engine.clock, cost === undefined ? undefined : checkCost(cost));
}

/** Throws `Unreadable` if an enforced rule cannot be applied, and `NOT_YET` if it must be called again. */
export function plan<Req>(mount: Mount<Req>, subject: RequestSubject<Req>, visit: Visit): RuleClaim[] {
  const { engine } = mount;
  if (visit.anonymous?.engine === engine && subject.user())
    throw new TidegateError("TG_LATE_USER", lateUserMessage(visit.anonymous.rule));
  const { exempt } = engine.ruleSet;
  if (exempt && matchEveryReading(exempt, subject)) {
    // An exempt user is only recognised after authentication.
    visit.giveBack(engine);
    return [];
  }

  const claims: RuleClaim[] = [];
  for (const rule of rulesToTry(mount, subject)) {
    if (isLeftForLater(rule, mount) || visit.hasCharged(engine, rule)) continue;
    try {
      const claim = claimOn(rule, mount, subject, visit);
      if (claim) claims.push(claim);
    } catch (error) {
      if (error === NOT_YET && subject.circumstances.partial && !subject.pending) continue;
      if (!rule.shadow || error === NOT_YET) throw error;
      if (!(error instanceof Unreadable))
        engine.warnOnce("shadow", `Shadow rule "${rule.name}" skipped a request: ${printable(messageOf(error))}`);
    }
  }
  return claims;
}
