import { ruleNamed } from "../limiter/by-hand.js";
import type { RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import type { KnownIntervention } from "../limiter/interventions/intervention.js";
import type { Turn } from "../limiter/waiting/waiter.js";
import { Unreadable } from "../rules/unreadable.js";
import { andThen, type Eventually } from "../runtime.js";
import { checkMountOptions, engineFrom, type LimiterSource, type MountOptions } from "./options.js";
import { claim } from "./request/claim.js";
import { gather, gatherForShadows, hasShadowsLeft } from "./request/gather.js";
import { takeInTurn } from "./request/hold.js";
import type { Framework } from "./request/incoming.js";
import { match } from "./request/match.js";
import type { Mount } from "./request/mount.js";
import type { Passage, Stage } from "./request/passage.js";
import { screen, screenFully } from "./request/screen.js";
import { type Answer, answerDecided, answerLeft, answerUnreadable } from "./response/answer.js";
import type { Visit } from "./visit.js";

const ONLY_STAGE: Stage = {};

type Outcome = "decided" | "left" | Unreadable;

function record<Req>({ subject, visit }: Passage<Req>, { claims, verdicts }: Turn): Outcome {
  const { engine } = subject.mount;
  if (!verdicts) {
    visit.giveBack();
    return "left";
  }
  const isRecorded = visit.charges.some((charge) => charge.engine.instance === engine.instance);
  engine.instance.activity.record(claims, verdicts, { subject, visit, isRecorded });
  visit.record(engine, claims, verdicts);
  return "decided";
}

/** Asks the store, and notes its verdicts in the visit. A request that cannot be read is charged nothing. */
function decide<Req>(passage: Passage<Req>, claims: RuleClaim[] | Unreadable): Eventually<Outcome> {
  if (!(claims instanceof Unreadable)) return andThen(takeInTurn(passage, claims), (turn) => record(passage, turn));
  passage.visit.giveBack();
  return claims;
}

function deny<Req>(passage: Passage<Req>, block: KnownIntervention): Outcome {
  return record(passage, passage.subject.mount.engine.denyBy(block));
}

function answer<Req>({ subject, visit }: Passage<Req>, outcome: Outcome): Answer {
  if (outcome instanceof Unreadable) visit.answer = answerUnreadable(subject, visit, outcome);
  else visit.answer = outcome === "left" ? answerLeft(subject, visit) : answerDecided(subject, visit);
  return visit.answer;
}

/** Shadow rules that read more than the enforced ones go last, so that those never wait for them. */
function withShadowsLeft<Req>(
  passage: Passage<Req>,
  stage: Stage,
  given: Answer | undefined,
): Eventually<Answer | undefined> {
  if (!hasShadowsLeft(passage, stage)) return given;
  const gathered = gatherForShadows(passage, stage);
  const decided = andThen(gathered, (matches) => matches && decide(passage, claim(passage, matches)));
  return andThen(decided, (outcome) => (outcome ? answer(passage, outcome) : given));
}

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

  /**
   * A request's way. A framework with stages calls this at each, and gets `undefined` from one that decides nothing.
   * Synchronous with the memory store, unless it waits. Fails only on a set-up error, or if one of the app's functions does.
   */
  check(request: Req, visit: Visit): Eventually<Answer>;
  check(request: Req, visit: Visit, stage: Stage): Eventually<Answer | undefined>;
  check(request: Req, visit: Visit, stage = ONLY_STAGE): Eventually<Answer | undefined> {
    const { loading } = this.engine.instance;
    if (loading) return loading.then(() => this.check(request, visit, stage));

    const passage = this.matchOnce(request, visit, stage);
    const blockedAtOnce = screen(passage);
    if (blockedAtOnce) return answer(passage, deny(passage, blockedAtOnce));
    const decided = andThen(gather(passage, stage), (matches) =>
      andThen(screenFully(passage, stage), (block) =>
        block ? deny(passage, block) : matches && decide(passage, claim(passage, matches)),
      ),
    );
    const answered = andThen(decided, (outcome) => outcome && answer(passage, outcome));
    // The visit settles when the response ends.
    return andThen(answered, (given) => (given?.refusal ? given : withShadowsLeft(passage, stage, given)));
  }

  /** Throws for a name that no rule has. */
  checkNames(names: readonly string[] | "all" | undefined): void {
    if (names !== "all") for (const name of names ?? []) ruleNamed(this.engine.ruleSet, name);
  }

  /** A later stage carries on from what the first one matched. */
  private matchOnce(request: Req, visit: Visit, stage: Stage): Passage<Req> {
    if (stage === ONLY_STAGE) return match(this, request, visit);
    const passages = (visit.passages ??= new Map<object, unknown>());
    if (!passages.has(this)) passages.set(this, match(this, request, visit, stage));
    return passages.get(this) as Passage<Req>;
  }
}
