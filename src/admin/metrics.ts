import { Counter, Gauge, Histogram, register, type Registry, type RegistryContentType } from "prom-client";
import { isGranted, type Verdict } from "../budget/claim.js";
import { TidegateError } from "../errors.js";
import type { RuleClaim } from "../limiter/claims.js";
import { engineOf } from "../limiter/create-limiter.js";
import type { Engine } from "../limiter/engine.js";
import type { Limiter } from "../limiter/limiter.js";

export type AnyRegistry = Registry<RegistryContentType>;

const DECISIONS = "tidegate_decisions_total";
const LATENCY_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1];
const WAIT_BUCKETS = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300];

/** Whose decisions each registered counter holds. */
const owners = new WeakMap<object, Engine>();

/** Counts in plain numbers, and hands them over at each scrape: a labelled increment would cost more than a decision. */
function countDecisions(
  engine: Engine,
  registers: AnyRegistry[],
): (claims: readonly RuleClaim[], verdicts: readonly Verdict[]) => void {
  const unreported = new Map<string, { allowed: number; denied: number; shadow_denied: number }>();
  const countsOf = (rule: string): { allowed: number; denied: number; shadow_denied: number } =>
    unreported.get(rule) ?? unreported.set(rule, { allowed: 0, denied: 0, shadow_denied: 0 }).get(rule)!;
  const counter = new Counter({
    name: DECISIONS,
    help: "Requests that each rule allowed, denied, or would have denied.",
    labelNames: ["rule", "outcome"],
    registers,
    collect(): void {
      for (const { name } of engine.ruleSet.rules) countsOf(name);
      for (const [rule, counts] of unreported)
        for (const [outcome, count] of Object.entries(counts)) this.inc({ rule, outcome }, count);
      unreported.clear();
    },
  });
  owners.set(counter, engine);
  return (claims, verdicts) => {
    const granted = isGranted(claims, verdicts);
    for (const [i, { rule }] of claims.entries()) {
      if (verdicts[i]!.retryAfterMs > 0) countsOf(rule.name)[rule.shadow ? "shadow_denied" : "denied"]++;
      else if (granted) countsOf(rule.name).allowed++;
    }
  };
}

/** Adds a limiter's metrics to a prom-client registry, by default the global one. No label holds anything that a client chose. */
export function registerMetrics(limiter: Limiter, registry: AnyRegistry = register): void {
  const engine = engineOf(limiter);
  const existing = registry.getSingleMetric(DECISIONS);
  if (existing && owners.get(existing) === engine) return;
  if (existing)
    throw new TidegateError(
      "TG_BAD_OPTION",
      "This registry already holds another limiter's metrics. Give each limiter its own.",
    );

  const registers = [registry];
  const counter = (name: string, help: string, ...labelNames: string[]): Counter =>
    new Counter({ name: `tidegate_${name}_total`, help, labelNames, registers });
  const recordDecision = countDecisions(engine, registers);
  const latency = new Histogram({
    name: "tidegate_store_duration_seconds",
    help: "Time that the store took to decide.",
    buckets: LATENCY_BUCKETS,
    registers,
  });
  const errors = counter("store_errors", "Decisions that the store could not make, and onStoreError did.");
  const evictions = counter("evictions", "Live keys that a full rule forgot.", "rule", "spent");
  const lockouts = counter("lockouts", "Lockouts started.", "rule");
  const reloads = counter("reloads", "Changes of the rules, applied or refused.", "outcome");
  const waits = new Histogram({
    name: "tidegate_wait_duration_seconds",
    help: "Time that callers were held for their turn.",
    labelNames: ["rule", "outcome"],
    buckets: WAIT_BUCKETS,
    registers,
  });
  new Gauge({
    name: "tidegate_waiting",
    help: "Callers who are being held for their turn.",
    registers,
    collect(): void {
      this.set(engine.waiting.size);
    },
  });
  new Gauge({
    name: "tidegate_degraded",
    help: "1 while the store is away.",
    aggregator: "max",
    registers,
    collect(): void {
      this.set(engine.storeError ? 1 : 0);
    },
  });
  new Gauge({
    name: "tidegate_keys",
    help: "Keys held in this process's memory.",
    labelNames: ["rule"],
    registers,
    collect(): void {
      this.reset();
      for (const rule of engine.ruleSet.rules) this.set({ rule: rule.name }, engine.store.keysHeld(rule));
    },
  });

  engine.reporter.observers.push({
    observe: recordDecision,
    observeStore(verdicts, storeMs) {
      latency.observe(storeMs / 1000);
      if (verdicts.some((verdict) => verdict.fallback)) errors.inc();
    },
  });
  for (const outcome of ["applied", "refused"]) reloads.inc({ outcome }, 0);
  limiter.on("reload", () => {
    reloads.inc({ outcome: "applied" });
  });
  limiter.on("reloadError", () => {
    reloads.inc({ outcome: "refused" });
  });
  limiter.on("lockout", ({ rule }) => {
    lockouts.inc({ rule });
  });
  limiter.on("waited", ({ rule, outcome, waitedMs }) => {
    waits.observe({ rule, outcome }, waitedMs / 1000);
  });
  limiter.on("eviction", ({ rule, spent }) => {
    evictions.inc({ rule, spent: String(spent) });
  });
}
