import { isForwarded, isTrustedPeer } from "../http/client-address.js";
import type { Framework, Incoming } from "../http/incoming.js";
import { plan } from "../http/plan.js";
import { type Mount, RequestSubject } from "../http/request-subject.js";
import { Visit } from "../http/visit.js";
import type { RuleClaim } from "../limiter/claims.js";
import { Engine } from "../limiter/engine.js";
import type { Rule, RuleSet } from "../rules/rule.js";
import { Unreadable } from "../rules/subject.js";
import { isGranted, type Verdict } from "../stores/contract.js";
import { memoryStore } from "../stores/memory/store.js";
import type { LogEntry } from "./log-line.js";
import type { RuleResult, Timeline } from "./result.js";
import { RuleReport } from "./rule-report.js";
import { UNBOUNDED_OWNER } from "./scores.js";

const STEPS_MS = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86_400].map((seconds) => seconds * 1000);
const MAX_STEPS = 240;
const NO_CIRCUMSTANCES = {};

class LoggedRequest implements Incoming {
  readonly method: string;
  readonly target: string;

  constructor(
    private readonly entry: LogEntry,
    private readonly headerNames: readonly string[],
  ) {
    this.method = entry.method;
    this.target = entry.target;
  }

  header(name: string): string | undefined {
    const index = this.headerNames.indexOf(name);
    const value = index < 0 ? null : this.entry.headers[index];
    return value === "" ? undefined : (value ?? undefined);
  }

  isRepeated(): boolean {
    return false;
  }

  hasBody(): boolean {
    return false;
  }

  peer(): string {
    return this.entry.peer;
  }
}

const framework: Framework<LoggedRequest> = {
  incoming: (request) => request,
  user: () => undefined,
  body: () => undefined,
  bodyAdvice: "",
};

function emptyTimeline(first: number, last: number): Timeline {
  const day = STEPS_MS.at(-1)!;
  const stepMs =
    STEPS_MS.find((step) => (last - first) / step < MAX_STEPS) ?? Math.ceil((last - first) / day / MAX_STEPS) * day;
  const start = first - (first % stepMs);
  const zeros = (): number[] => new Array<number>(Math.floor((last - start) / stepMs) + 1).fill(0);
  return { start, stepMs, allowed: zeros(), denied: zeros() };
}

/** Runs logged requests, in time order, through the real limiter on the log's own clock. */
export class Simulation {
  readonly timeline: Timeline;
  readonly notes: string[] = [];
  /** Requests that the limiter would have refused with 400 or 414. They count as denied, by no rule. */
  unreadable = 0;
  /** Requests that were counted against a trusted proxy, as their line names no client behind it. */
  fromProxies = 0;
  private now = 0;
  private readonly mount: Mount<LoggedRequest>;
  private readonly reports = new Map<Rule, RuleReport>();

  constructor(
    ruleSet: RuleSet,
    private readonly headerNames: readonly string[],
    first: number,
    last: number,
  ) {
    const log = (message: string): void => void this.notes.push(message.replace(/^tidegate: /, ""));
    const engine = new Engine(ruleSet, {
      clock: () => this.now,
      store: memoryStore({ maxKeys: UNBOUNDED_OWNER.maxKeys }),
      log,
    });
    this.mount = { engine, framework, options: { custom: () => undefined } };
    this.timeline = emptyTimeline(first, last);
    for (const rule of ruleSet.rules) this.reports.set(rule, new RuleReport(rule, engine.clock));
  }

  run(entry: LogEntry): void {
    this.now = entry.time;
    const { timeline } = this;
    (this.decide(entry) ? timeline.allowed : timeline.denied)[
      Math.floor((entry.time - timeline.start) / timeline.stepMs)
    ]!++;
  }

  async finish(): Promise<Record<string, RuleResult>> {
    await this.mount.engine.close();
    return Object.fromEntries([...this.reports].map(([rule, report]) => [rule.name, report.result()]));
  }

  private decide(entry: LogEntry): boolean {
    const { engine } = this.mount;
    const request = new LoggedRequest(entry, this.headerNames);
    const subject = new RequestSubject(this.mount, request, request, NO_CIRCUMSTANCES);
    const visit = new Visit();
    let claims: RuleClaim[];
    try {
      claims = plan(this.mount, subject, visit);
    } catch (error) {
      if (!(error instanceof Unreadable)) throw error;
      this.unreadable++;
      return false;
    }

    const { trust } = engine.ruleSet;
    if (trust && claims.length > 0 && isTrustedPeer(entry.peer, trust) && !isForwarded(request, engine.ruleSet))
      this.fromProxies++;

    const verdicts = engine.take(claims, false) as Verdict[];
    const granted = isGranted(claims, verdicts);
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const report = this.reports.get(claim.rule)!;
      const ending = claim.held ? visit.endingFor(claim, entry.status || undefined) : undefined;
      report.recordRequest(claim, ending, entry.time);
      if (verdicts[i]!.retryAfterMs > 0) report.recordDenial(claim.key, pathOf(entry.target));
      if (granted && ending) void engine.settle(claim, verdicts[i]!, ending);
    }
    return granted;
  }
}

function pathOf(target: string): string {
  const end = target.indexOf("?");
  return end < 0 ? target : target.slice(0, end);
}
