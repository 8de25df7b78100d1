import type { RuleClaim } from "../limiter/claims.js";
import { type Decision, decisionOf } from "../limiter/decision.js";
import type { Engine } from "../limiter/engine.js";
import type { Outcome } from "../limiter/limiter.js";
import { type Ending, endingOf, GIVE_BACK } from "../limiter/outcome.js";
import { isFailureStatus, type Rule } from "../rules/rule.js";
import { backgroundTimeout, type Timer } from "../runtime.js";
import { markUncharged, type Verdict } from "../stores/contract.js";
import type { Answer } from "./gate.js";

/** What a handler finds at `req.rateLimit`, or its framework's equivalent. */
export interface RequestDecision extends Decision {
  /** Counts this request as a failure whatever its status, for logins that answer 200 or redirect. */
  fail(): void;
}

interface Charge {
  readonly engine: Engine;
  readonly claim: RuleClaim;
  readonly verdict: Verdict;
  open: boolean;
  abandonTimer: Timer | undefined;
}

/** What all mounts have charged to one request, and the settling of it. Every step may be repeated, in any order. */
export class Visit {
  readonly charges: Charge[] = [];
  /** The rules whose count a success may clear. */
  clearable: Rule[] | undefined;
  /** A `user.*` rule that was charged by address. */
  anonymous: { rule: Rule; engine: Engine; checkAtEnd: () => void } | undefined;
  /** The latest mount's, which speaks for all. */
  answer: Answer | undefined;
  /** Set by the adapter that reports this request's end. */
  watched = false;
  private failed = false;
  private thrown: { status: number | undefined } | undefined;
  private handled = false;
  private hungUp = false;
  private ended = false;

  /** Whether the adapter must report how the request ends. */
  get awaitsEnd(): boolean {
    return this.anonymous !== undefined || this.charges.some(({ open, claim }) => open && claim.held);
  }

  get holdsSlot(): boolean {
    return this.charges.some(({ open, claim }) => open && claim.rule.algorithm === "concurrency");
  }

  hasCharged(engine: Engine, rule: Rule): boolean {
    return this.charges.some((charge) => charge.engine === engine && charge.claim.rule.name === rule.name);
  }

  /** Records one mount's verdicts. A denial gives back what earlier mounts took. */
  record(engine: Engine, claims: readonly RuleClaim[], verdicts: readonly Verdict[], granted: boolean): void {
    if (!granted) this.giveBack();
    for (let i = 0; i < claims.length; i++) {
      this.charges.push({ engine, claim: claims[i]!, verdict: verdicts[i]!, open: granted, abandonTimer: undefined });
    }
    // The request may have ended while the store was deciding.
    if (this.ended) this.end(undefined);
    else if (this.hungUp) this.hangUp();
  }

  decision(): RequestDecision {
    const { charges } = this;
    // Named first: V8 puts a function that is assigned straight to a property in old space, and with it all of this visit.
    const fail = (): void => {
      this.failed = true;
      if (this.ended)
        charges[0]?.engine.warnOnce(
          "late fail",
          "fail() came after the response had ended, and did nothing. Call it before answering.",
        );
    };
    const { allowed, rule, limit, remaining, resetMs, retryAfterMs, degraded, rules } = decisionOf(
      charges.map(({ claim }) => claim),
      charges.map(({ verdict }) => verdict),
    );
    return { allowed, rule, limit, remaining, resetMs, retryAfterMs, degraded, rules, fail };
  }

  /** Undoes the charges of one limiter, or of all. */
  giveBack(engine?: Engine): void {
    for (const charge of this.charges) {
      if (!charge.open || (engine && charge.engine !== engine)) continue;
      this.settle(charge, GIVE_BACK);
      markUncharged(charge.claim, charge.verdict);
    }
  }

  /** The client left before the app answered. The work goes on, so slots stay held for a while. */
  hangUp(): void {
    this.hungUp = true;
    if (this.handled) this.end(undefined);
    for (const charge of this.charges) {
      if (!charge.open || !charge.claim.held) continue;
      const keepCharge = (): void => {
        this.settle(charge, endingOf(charge.claim, "error"));
      };
      if (charge.claim.rule.algorithm !== "concurrency") keepCharge();
      else charge.abandonTimer ??= backgroundTimeout(keepCharge, charge.claim.rule.abandonAfterMs);
    }
  }

  /** The handler threw. The error's own status counts, whatever an error handler then answers. */
  threw(error: unknown): void {
    const { status, statusCode } = (error ?? {}) as { status?: unknown; statusCode?: unknown };
    this.thrown = {
      status: [status, statusCode].find((code) => typeof code === "number" && code >= 300 && code < 600) as
        number | undefined,
    };
  }

  /** The handler has returned, in a framework that sends nothing to a client that has left. */
  handlerReturned(): void {
    this.handled = true;
    if (this.hungUp) this.end(undefined);
  }

  /** The app has answered with `status`, or the response was cut. */
  end(status: number | undefined): void {
    this.ended = true;
    for (const charge of this.charges) {
      if (charge.open && charge.claim.held) this.settle(charge, this.endingFor(charge.claim, status));
    }
    this.anonymous?.checkAtEnd();
    this.anonymous = undefined;
  }

  /** What becomes of a held claim if the request ends with `status`. */
  endingFor(claim: RuleClaim, status: number | undefined): Ending {
    return endingOf(claim, this.outcome(claim.rule, status));
  }

  private outcome(rule: Rule, sent: number | undefined): Outcome | "neutral" {
    if (sent === undefined) return "error";
    const status = this.thrown ? (this.thrown.status ?? (sent < 400 ? 500 : sent)) : sent;
    if (this.failed || isFailureStatus(rule, status)) return "failure";
    if (status >= 500) return "error";
    return status >= 200 && status < 300 && this.clearable?.includes(rule) ? "success" : "neutral";
  }

  private settle(charge: Charge, ending: Ending): void {
    if (!charge.open) return;
    charge.open = false;
    clearTimeout(charge.abandonTimer);
    void charge.engine.settle(charge.claim, charge.verdict, ending);
  }
}

const VISIT = Symbol.for("tidegate.visit");

/** For a carrier that may be used for another request. */
export function forgetVisit(carrier: object): void {
  (carrier as { [VISIT]?: Visit | undefined })[VISIT] = undefined;
}

/** The one visit of a request, kept on an object that every mount sees. */
export function visitOf(carrier: object): Visit {
  return ((carrier as { [VISIT]?: Visit })[VISIT] ??= new Visit());
}
