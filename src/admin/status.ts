import type { Engine } from "../limiter/engine.js";
import { describeMatcher } from "../rules/describe.js";
import { formatDuration } from "../rules/duration.js";
import { type Activity, STEP_MS } from "./activity.js";
import type { Status } from "./api.js";

export function statusOf(engine: Engine, activity: Activity): Status {
  return {
    now: engine.clock.wall(),
    stepMs: STEP_MS,
    store: { shared: !engine.store.synchronous, error: engine.storeError?.message ?? null },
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
      lockout: rule.lockoutMs > 0 ? formatDuration(rule.lockoutMs) : null,
      overrides: rule.overrides.length,
      shadow: rule.shadow,
      ...(activity.histories.get(rule.name) ?? { allowed: [], denied: [] }),
    })),
  };
}
