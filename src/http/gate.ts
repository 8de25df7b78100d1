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
import { type Circumstances, type Mount, NOT_YET, RequestSubject } from "./request-subject.js";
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

const ORDINARY: Circumstances = {};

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
    this.checkNames(options.rules);
  }

  /** Synchronous with the memory store. Fails only on a set-up error, or if one of the app's functions does. */
  check(request: Req, visit: Visit, circumstances: Circumstances = ORDINARY): Eventually<Answer> {
    return this.decide(new RequestSubject(this, request, this.framework.incoming(request), circumstances), visit);
  }

  /** `check`, or `undefined` if a matching rule needs something that is `missing`. */
  checkIfReady(request: Req, visit: Visit, circumstances: Circumstances): Eventually<Answer | undefined> {
    const unlessNotYet = (error: unknown): undefined => {
      if (error !== NOT_YET) throw error;
    };
    try {
      const answer = this.check(request, visit, circumstances);
      return answer instanceof Promise ? answer.catch(unlessNotYet) : answer;
    } catch (error) {
      unlessNotYet(error);
      return undefined;
    }
  }

  /** Throws for a name that no rule has. */
  checkNames(names: readonly string[] | "all" | undefined): void {
    if (names !== "all") for (const name of names ?? []) ruleNamed(this.engine.ruleSet, name);
  }

  private decide(subject: RequestSubject<Req>, visit: Visit): Eventually<Answer> {
    let claims: RuleClaim[];
    try {
      claims = plan(this, subject, visit);
    } catch (error) {
      const { pending } = subject;
      subject.pending = undefined;
      if (error === NOT_YET && pending) return pending.then(() => this.decide(subject, visit));
      if (error instanceof Unreadable) return this.refuse(error, subject.incoming, visit);
      throw error;
    }
    return this.engine.decide(claims, false, (_claims, verdicts) =>
      this.answer(claims, verdicts, subject.incoming, visit),
    );
  }

  private answer(claims: readonly RuleClaim[], verdicts: readonly Verdict[], incoming: Incoming, visit: Visit): Answer {
    visit.record(this.engine, claims, verdicts, isGranted(claims, verdicts));
    const decision = visit.decision();
    const headers = limitHeaders(visit, decision);
    if (decision.allowed) return (visit.answer = { decision, headers, refusal: undefined });

    const unavailable = verdicts.some((verdict, i) => verdict.fallback === "deny" && !claims[i]!.rule.shadow);
    const message = claims.find(({ rule }) => rule.name === decision.rule)?.rule.message;
    const denied = denial(decision, unavailable, message, languageOf(incoming, this.engine.ruleSet));
    return (visit.answer = { decision, headers: [...denied.headers, ...headers], refusal: denied });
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
    return (visit.answer = {
      decision,
      headers: [...refused.headers, ...limitHeaders(visit, decision)],
      refusal: refused,
    });
  }
}
