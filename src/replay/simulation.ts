import { isGranted, type Verdict } from "../budget/claim.js";
import { claim as claimAll } from "../http/request/claim.js";
import { isForwarded, isTrustedPeer } from "../http/request/client-address.js";
import { gather, gatherForShadows } from "../http/request/gather.js";
import { takeInTurn } from "../http/request/hold.js";
import type { Framework, Incoming } from "../http/request/incoming.js";
import { match } from "../http/request/match.js";
import type { Mount } from "../http/request/mount.js";
import type { Match, Passage } from "../http/request/passage.js";
import { Visit } from "../http/visit.js";
import type { RuleClaim } from "../limiter/claims.js";
import { Engine } from "../limiter/engine.js";
import type { Ending } from "../limiter/outcome.js";
import { canWait, type Turn } from "../limiter/waiting/waiter.js";
import type { Rule, RuleSet } from "../rules/rule.js";
import { Unreadable } from "../rules/unreadable.js";
import { memoryStore } from "../stores/memory/store.js";
import { UNBOUNDED_KEYS } from "./demand.js";
import type { LogEntry } from "./logs/entry.js";
import type { RuleResult, Timeline } from "./result.js";
import { RuleReport } from "./rule-report.js";

const STEPS_MS = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86_400].map((seconds) => seconds * 1000);
const MAX_STEPS = 240;

/** A request that is yet to be decided. */
interface Arrival {
  readonly entry: LogEntry;
  readonly claims: readonly RuleClaim[];
  /** How each claim is settled if the request is allowed. */
  readonly endings: readonly (Ending | undefined)[];
}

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

/** A log has nothing to await, so shadow rules are decided with the rest. */
function gatherAll(passage: Passage<LoggedRequest>): Match[] {
  return [gather, gatherForShadows].flatMap((step) => (step(passage) as readonly Match[] | undefined) ?? []);
}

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
      store: memoryStore({ maxKeys: UNBOUNDED_KEYS }),
      log,
    });
    this.mount = { engine, framework, options: { custom: () => undefined } };
    this.timeline = emptyTimeline(first, last);
    for (const rule of ruleSet.rules) this.reports.set(rule, new RuleReport(rule));
  }

  run(entry: LogEntry): void {
    this.releaseUntil(entry.time);
    this.now = entry.time;
    const { engine } = this.mount;
    const request = new LoggedRequest(entry, this.headerNames);
    const visit = new Visit();
    const passage = match(this.mount, request, visit);
    const claims = claimAll(passage, gatherAll(passage));
    if (claims instanceof Unreadable) {
      this.unreadable++;
      this.countOnTimeline(entry, false);
      return;
    }

    const { trust } = engine.ruleSet;
    if (trust && claims.length > 0 && isTrustedPeer(entry.peer, trust) && !isForwarded(request, engine.ruleSet))
      this.fromProxies++;

    const endings = claims.map((claim) => (claim.held ? visit.endingFor(claim, entry.status || undefined) : undefined));
    for (let i = 0; i < claims.length; i++)
      this.reports.get(claims[i]!.rule)!.recordRequest(claims[i]!, endings[i], entry.time);

    const arrival = { entry, claims, endings };
    if (canWait({}, claims)) this.hold(passage, arrival);
    else this.conclude(arrival, (engine.decide(claims) as Required<Turn>).verdicts);
  }

  /** Sees out the requests that are still held when the log ends. The timeline is whole only after this. */
  async finish(): Promise<Record<string, RuleResult>> {
    this.releaseUntil(Number.MAX_SAFE_INTEGER);
    await this.mount.engine.close();
    return Object.fromEntries([...this.reports].map(([rule, report]) => [rule.name, report.result()]));
  }

  /** Stops the clock at each moment, up to `time`, at which a held request may go or must give up. */
  private releaseUntil(time: number): void {
    const { waiting } = this.mount.engine;
    while (waiting.size > 0 && waiting.nextAlarmAt <= time) {
      this.now = Math.ceil(waiting.nextAlarmAt);
      waiting.runDue();
    }
  }

  private hold(passage: Passage<LoggedRequest>, arrival: Arrival): void {
    void takeInTurn(passage, arrival.claims, ({ verdicts }, held) => {
      // Nobody leaves a simulation, so every turn has verdicts.
      const granted = this.conclude(arrival, verdicts!);
      if (held && held.waitedMs > 0) this.reports.get(held.claim.rule)!.recordWait(held.waitedMs, granted);
    });
  }

  /** Counts a decision, and settles the request at the same moment. Gives whether it was allowed. */
  private conclude({ entry, claims, endings }: Arrival, verdicts: readonly Verdict[]): boolean {
    const granted = isGranted(claims, verdicts);
    this.countOnTimeline(entry, granted);
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const ending = endings[i];
      if (verdicts[i]!.retryAfterMs > 0) this.reports.get(claim.rule)!.recordDenial(claim.key, pathOf(entry.target));
      if (granted && ending) void this.mount.engine.settle(claim, verdicts[i]!, ending);
    }
    return granted;
  }

  /** A held request counts at the time when it arrived. */
  private countOnTimeline({ time }: LogEntry, granted: boolean): void {
    const { allowed, denied, start, stepMs } = this.timeline;
    (granted ? allowed : denied)[Math.floor((time - start) / stepMs)]!++;
  }
}

function pathOf(target: string): string {
  const end = target.indexOf("?");
  return end < 0 ? target : target.slice(0, end);
}
