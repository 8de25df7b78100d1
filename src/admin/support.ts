import { TidegateError } from "../errors.js";
import { newClaim, type RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey } from "../limiter/key.js";
import type { Verdict } from "../stores/contract.js";
import type { Activity } from "./activity.js";
import type { Budget, Findings, Query, ResetRequest } from "./api.js";
import { Search, type Target } from "./search.js";

const MAX_BUDGETS_SHOWN = 200;
const ROOMY = 2 ** 50;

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
    const targets = await search.find(query, MAX_BUDGETS_SHOWN + 1);
    const described = await Promise.all(
      targets.slice(0, MAX_BUDGETS_SHOWN).map((target) => this.describe(target, search)),
    );
    // Any text completes every key of one part, and the index may outlast a lockout, so only what is in use is listed.
    const isInUse = ({ usage, lockedForMs, denials }: Budget): boolean =>
      lockedForMs + denials + (usage?.used ?? 0) > 0;
    const budgets = (query.pairs ?? query.client) ? described : described.filter(isInUse);
    return { budgets, truncated: targets.length > MAX_BUDGETS_SHOWN, degraded: this.engine.storeError !== undefined };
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
    return { budgets, truncated: false, degraded: engine.storeError !== undefined };
  }

  private async describe(target: Target, search: Search): Promise<Budget> {
    const { id, rule, claim, denial, isLimitKnown } = target;
    // With room for anything, only a lockout can deny, and what remains shows all that was used.
    const roomy = await this.peek(target, { ...newClaim(rule, "", 0, false), limit: 1, capacity: ROOMY });
    const limited = claim && isLimitKnown && claim.limit !== Infinity ? claim : undefined;
    const standing = limited && (await this.peek(target, { ...limited, cost: 0 }));
    const lockedForMs = roomy?.retryAfterMs ?? 0;
    const of = limited?.capacity ?? null;
    return {
      id,
      rule: rule.name,
      key: maskedKey(target, search),
      lockedForMs,
      denials: denial?.count ?? 0,
      lastDeniedAgoMs: denial ? this.engine.clock.now() - denial.at : null,
      usage:
        roomy && lockedForMs === 0 ? { used: ROOMY - roomy.remaining, of, resetMs: (standing ?? roomy).resetMs } : null,
    };
  }

  private async peek({ claim, locked }: Target, terms: RuleClaim): Promise<Verdict | undefined> {
    const { engine } = this;
    if (!claim) return engine.store.peekFingerprint({ ...terms, key: locked.key }, engine.clock);
    const [verdict] = await engine.take([{ ...terms, key: claim.key }], true);
    // `allow` and `deny` count nothing.
    return (verdict!.fallback ?? "local") === "local" ? verdict : undefined;
  }
}
