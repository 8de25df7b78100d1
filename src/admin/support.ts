import { TidegateError } from "../errors.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey } from "../limiter/key.js";
import type { Activity } from "./activity.js";
import type { Budget, Findings, Query, ResetRequest } from "./api.js";
import { Search, type Target } from "./search.js";

const MAX_BUDGETS_SHOWN = 200;

function maskedKey({ rule, claim, locked }: Target, { knownParts }: Search): Budget["key"] {
  if (claim) return describeKey(rule.key, claim.key, true);
  return Object.fromEntries(
    rule.key.map((attribute, i) => {
      const part = knownParts.get(locked.parts[i]!);
      return [attribute.name, part === undefined ? null : describeKey([attribute], part, true)[attribute.name]!];
    }),
  );
}

/** Looks clients up, and lets them back in. */
export class Support {
  constructor(
    private readonly engine: Engine,
    private readonly activity: Activity,
    private readonly token: string,
  ) {}

  async inspect(query: Query): Promise<Findings> {
    const search = new Search(this.engine, this.activity, this.token);
    const targets = (await search.find(query)).slice(0, MAX_BUDGETS_SHOWN);
    const budgets = await Promise.all(targets.map((target) => this.describe(target, search)));
    // Any text completes every key of one part, so a search shows only the budgets that are in use.
    const isInUse = ({ usage, lockedForMs, denials }: Budget): boolean =>
      lockedForMs + denials + (usage?.used ?? 0) > 0;
    return {
      budgets: query.search === undefined ? budgets : budgets.filter(isInUse),
      degraded: this.engine.storeError !== undefined,
    };
  }

  /** Gives the budgets that it cleared, as they were. `by` names the caller for the log. */
  async reset({ only, ...query }: ResetRequest, by: string): Promise<Findings> {
    if (only === undefined && !query.pairs)
      throw new TidegateError("TG_BAD_OPTION", 'Say what to reset, with "pairs" or "only".');
    const { engine } = this;
    const search = new Search(engine, this.activity, this.token);
    const targets = (await search.find(query)).filter(({ id }) => only === undefined || id === only);
    const cleared = await Promise.all(
      targets.map(async (target) => {
        const { rule, claim, locked } = target;
        const before = await this.describe(target, search);
        if (claim) this.activity.denials.delete(rule.id + claim.key);
        return (await engine.reset(rule, claim?.key, locked)) ? before : [];
      }),
    );
    const budgets = cleared.flat();
    for (const { rule, key } of budgets) engine.warn(`Reset by ${by}: rule "${rule}", key ${JSON.stringify(key)}.`);
    if (budgets.length === 0) engine.warn(`Reset by ${by}: nothing to clear.`);
    return { budgets, degraded: engine.storeError !== undefined };
  }

  private async describe(target: Target, search: Search): Promise<Budget> {
    const { id, rule, claim, denial, lockedForMs = 0 } = target;
    const [verdict] = claim && claim.limit !== Infinity ? await this.engine.take([{ ...claim, cost: 0 }], true) : [];
    // The index may outlast a lockout that was lifted while Redis was away.
    const isLocked = !verdict || verdict.retryAfterMs > 0;
    return {
      id,
      rule: rule.name,
      key: maskedKey(target, search),
      lockedForMs: isLocked ? lockedForMs : 0,
      denials: denial?.count ?? 0,
      lastDeniedAgoMs: denial ? this.engine.clock.now() - denial.at : null,
      usage:
        claim && verdict
          ? { used: claim.capacity - verdict.remaining, of: claim.capacity, resetMs: verdict.resetMs }
          : null,
    };
  }
}
