import { ruleNamed } from "../limiter/by-hand.js";
import type { RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { Unreadable } from "../rules/subject.js";
import type { Eventually } from "../runtime.js";
import { isGranted, type Verdict } from "../stores/contract.js";
import { type HeaderList, limitHeaders } from "./headers.js";
import type { Framework, Incoming } from "./incoming.js";
import { checkMountOptions, engineFrom, type LimiterSource, type MountOptions } from "./options.js";
import { plan } from "./plan.js";
import { denial, languageOf, type Refusal, refusal, unreadable } from "./refusal.js";
import { type Mount, NOT_YET, RequestSubject } from "./request-subject.js";
import type { RequestDecision, Visit } from "./visit.js";

export interface Answer {
  readonly decision: RequestDecision;
  /** For the response, whoever sends it. */
  readonly headers: HeaderList;
  /** Set if the request may not pass. */
  readonly refusal: Refusal | undefined;
}

/** Whether `onDenied` is due. A request that could not be read is refused without a decision against it. */
export function isDenial(answer: Answer): boolean {
  return !answer.decision.allowed;
}

export const SET_UP_FAILURE: Refusal = refusal(500, "The rate limiter failed. The server's log says why.");

/** One mount of a limiter. It decides requests, and knows no framework. */
export class Gate<Req> implements Mount<Req> {
  readonly engine: Engine;

  constructor(
    source: LimiterSource,
    readonly framework: Framework<Req>,
    readonly options: MountOptions<Req>,
    extraOptionNames: readonly string[] = [],
  ) {
    checkMountOptions(options, extraOptionNames);
    this.engine = engineFrom(source);
    if (!options.beforeAuth) this.engine.mountedAfterAuth = true;
    for (const name of options.rules ?? []) ruleNamed(this.engine.ruleSet, name);
  }

  /** Synchronous with the memory store. Fails only on a set-up error, or if one of the app's functions does. */
  check(request: Req, visit: Visit): Eventually<Answer> {
    return this.decide(new RequestSubject(this, request, this.framework.incoming(request), false), visit);
  }

  private decide(subject: RequestSubject<Req>, visit: Visit): Eventually<Answer> {
    let claims: RuleClaim[];
    try {
      claims = plan(this, subject, visit);
    } catch (error) {
      if (error === NOT_YET && subject.pending) return subject.pending.then(() => this.decide(subject, visit));
      if (error instanceof Unreadable) return this.refuse(error, subject.incoming, visit);
      throw error;
    }
    const verdicts = this.engine.take(claims, false);
    if (verdicts instanceof Promise)
      return verdicts.then((taken) => this.answer(claims, taken, subject.incoming, visit));
    return this.answer(claims, verdicts, subject.incoming, visit);
  }

  private answer(claims: readonly RuleClaim[], verdicts: readonly Verdict[], incoming: Incoming, visit: Visit): Answer {
    visit.record(this.engine, claims, verdicts, isGranted(claims, verdicts));
    const decision = visit.decision();
    const headers = limitHeaders(visit, decision);
    if (decision.allowed) return { decision, headers, refusal: undefined };

    const unavailable = verdicts.some((verdict, i) => verdict.fallback === "deny" && !claims[i]!.rule.shadow);
    const message = claims.find(({ rule }) => rule.name === decision.rule)?.rule.message;
    const denied = denial(decision, unavailable, message, languageOf(incoming, this.engine.ruleSet));
    return { decision, headers: [...denied.headers, ...headers], refusal: denied };
  }

  private refuse(error: Unreadable, incoming: Incoming, visit: Visit): Answer {
    if (error.reason === "unparsed") {
      this.engine.warnOnce(
        "body",
        `A rule needs ${error.attribute}, but a request's body was not parsed, so it got 415. ${this.framework.bodyAdvice}`,
      );
    }
    visit.giveBack();
    const decision = visit.decision();
    const refused = unreadable(error, languageOf(incoming, this.engine.ruleSet));
    return { decision, headers: [...refused.headers, ...limitHeaders(visit, decision)], refusal: refused };
  }
}
