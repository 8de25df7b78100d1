import type { RuleClaim } from "../limiter/claims.js";
import { describeKey } from "../limiter/key.js";
import type { Ending } from "../limiter/outcome.js";
import { summarise } from "../rules/describe.js";
import type { Rule } from "../rules/rule.js";
import { printable, shorten } from "../text.js";
import { Delays } from "./delays.js";
import { Demand } from "./demand.js";
import type { RuleResult } from "./result.js";
import { Scores } from "./scores.js";

/** What one rule did over a replay. A client is one value of its key. */
export class RuleReport {
  private requests = 0;
  private denied = 0;
  private readonly demand: Demand;
  private readonly deniedClients = new Scores();
  private readonly deniedPaths = new Scores();
  private readonly delays = new Delays();

  constructor(private readonly rule: Rule) {
    this.demand = new Demand(rule);
  }

  recordRequest(claim: RuleClaim, ending: Ending | undefined, now: number): void {
    this.requests++;
    this.demand.record(claim, ending, now);
  }

  recordDenial(key: string, path: string): void {
    this.denied++;
    this.deniedClients.increment(key);
    this.deniedPaths.increment(path);
  }

  recordWait(waitedMs: number, isGranted: boolean): void {
    this.delays.record(waitedMs, isGranted);
  }

  result(): RuleResult {
    const { rule, demand } = this;
    const topClients = this.deniedClients.leaders().map(([key, denied]) => {
      const peak = demand.peakOf(key);
      return {
        client: Object.values(describeKey(rule.key, key, true)).join(" ") || "everyone",
        denied,
        peak: peak >= 1 && peak < Infinity ? peak : null,
      };
    });
    return {
      summary: summarise(rule),
      limit: rule.limit,
      shadow: rule.shadow,
      requests: this.requests,
      denied: this.denied,
      clients: demand.clients,
      clientsDenied: this.deniedClients.size,
      ...(rule.waitMs > 0 && !rule.shadow && { waits: this.delays.result() }),
      suggestedLimits: { "99%": demand.limitFor(990), "99.9%": demand.limitFor(999), "100%": demand.limitFor(1000) },
      topClients,
      topPaths: this.deniedPaths.leaders().map(([path, denied]) => ({ path: printable(shorten(path, 200)), denied })),
      peaks: demand.histogram().filter(([peak]) => peak < Infinity),
    };
  }
}
