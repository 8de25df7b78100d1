import { Registry } from "prom-client";
import { idOf, isGranted, type Verdict } from "../../budget/claim.js";
import type { RuleClaim } from "../../limiter/claims.js";
import { engineOf } from "../../limiter/create-limiter.js";
import type { Engine } from "../../limiter/engine.js";
import type { Limiter } from "../../limiter/limiter.js";
import { MAX_KEPT_KEY_LENGTH } from "../../limiter/lockouts.js";
import type { Observer } from "../../limiter/reporter.js";
import { MAX_STOPPED_KEYS } from "../activity.js";
import { type GatewayMetrics, registerGatewayMetrics } from "../gateway-metrics.js";
import { registerMetrics } from "../metrics.js";
import type { Health } from "../status.js";

export type MetricValues = Awaited<ReturnType<Registry["getMetricsAsJSON"]>>;

interface Stop {
  ruleId: string;
  claim: Omit<RuleClaim, "rule">;
  denials: number;
}

/** What a worker tells the process that has the admin port. */
export interface Report {
  /** Since the worker started. */
  metrics: MetricValues;
  health: Health;
  /** By rule name. This and `stops` are since the last report. */
  traffic: Map<string, { allowed: number; denied: number }>;
  stops: Map<string, Stop>;
}

export class WorkerReporter implements Observer {
  readonly metrics: GatewayMetrics;
  private readonly engine: Engine;
  private readonly registry = new Registry();
  private traffic: Report["traffic"] = new Map();
  private stops: Report["stops"] = new Map();

  constructor(limiter: Limiter) {
    this.engine = engineOf(limiter);
    this.engine.reporter.observers.push(this);
    registerMetrics(limiter, this.registry);
    // The primary counts each edit once.
    this.registry.removeSingleMetric("tidegate_reloads_total");
    this.metrics = registerGatewayMetrics(this.registry);
  }

  observe(claims: readonly RuleClaim[], verdicts: readonly Verdict[]): void {
    const granted = isGranted(claims, verdicts);
    for (const [i, claim] of claims.entries()) {
      const { name, shadow } = claim.rule;
      const denies = verdicts[i]!.retryAfterMs > 0;
      if (!this.traffic.has(name)) this.traffic.set(name, { allowed: 0, denied: 0 });
      if (denies || granted) this.traffic.get(name)![denies ? "denied" : "allowed"]++;
      if (denies && !shadow) this.noteStop(claim, 1);
    }
  }

  observeLockout(claim: RuleClaim): void {
    this.noteStop(claim, 0);
  }

  async report(): Promise<Report> {
    const metrics = await this.registry.getMetricsAsJSON();
    const { traffic, stops } = this;
    const { storeError, troubles } = this.engine;
    this.traffic = new Map();
    this.stops = new Map();
    return { metrics, health: { storeError: storeError && { message: storeError.message }, troubles }, traffic, stops };
  }

  private noteStop(stopped: RuleClaim, denials: number): void {
    const { rule, ...claim } = stopped;
    if (claim.key.length > MAX_KEPT_KEY_LENGTH) return;
    const known = this.stops.get(idOf(stopped));
    if (known) known.denials += denials;
    else if (this.stops.size < MAX_STOPPED_KEYS) this.stops.set(idOf(stopped), { ruleId: rule.id, claim, denials });
  }
}
