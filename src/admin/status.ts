import type { Engine } from "../limiter/engine.js";
import { describeLockouts, describeMatcher } from "../rules/describe.js";
import { formatDuration } from "../rules/duration.js";
import { type Activity, STEP_MS } from "./activity.js";
import type { Status } from "./api.js";

export interface Health {
  readonly storeError: { message: string } | undefined;
  readonly troubles: ReadonlyMap<string, string>;
}

/** Anyone may ask, so it names what is wrong and gives no detail. */
export function healthOf({ storeError, troubles }: Health): { status: "ok" | "degraded"; causes?: string[] } {
  const causes = [...(storeError ? ["store-away"] : []), ...troubles.keys()];
  return causes.length > 0 ? { status: "degraded", causes } : { status: "ok" };
}

export function statusOf(engine: Engine, activity: Activity, health: Health): Status {
  return {
    now: engine.clock.wall(),
    stepMs: STEP_MS,
    store: {
      name: engine.store.name,
      reason: engine.storeReason,
      shared: engine.store.isShared,
      error: health.storeError?.message ?? null,
      troubles: [...health.troubles].map(([topic, message]) => ({ topic, message })),
    },
    reloadError: engine.reloadError?.message ?? null,
    rules: engine.ruleSet.rules.map((rule) => ({
      name: rule.name,
      match: rule.match ? describeMatcher(rule.match) : null,
      manual: rule.manual,
      key: rule.key.map(({ name }) => name),
      algorithm: rule.algorithm,
      limit: rule.limit,
      per: rule.algorithm === "calendar" ? rule.period : rule.windowMs > 0 ? formatDuration(rule.windowMs) : null,
      countsFailures: rule.countsFailures,
      countsSuccesses: rule.countsSuccesses,
      lockout: rule.lockoutMs > 0 ? describeLockouts(rule) : null,
      wait: rule.waitMs > 0 ? formatDuration(rule.waitMs) : null,
      overrides: rule.overrides.length,
      shadow: rule.shadow,
      ...(activity.histories.get(rule.name) ?? { allowed: [], denied: [] }),
    })),
  };
}
