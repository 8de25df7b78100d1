import { TidegateError } from "../errors.js";
import type { Engine } from "../limiter/engine.js";
import { describeKey } from "../limiter/key.js";
import type { Activity } from "./activity.js";
import type { Budget, Findings, Query, ResetRequest } from "./api.js";
import { Search, type Target } from "./search.js";

const MAX_BUDGETS_SHOWN = 200;

function maskedKey({ rule, claim, digests }: Target, { knownParts }: Search): Budget["key"] {
  if (claim) return describeKey(rule.key, claim.key, true);
  return Object.fromEntries(
    rule.key.map((attribute, i) => {
      const part = knownParts.get(digests.parts[i]!);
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
    // Any text completes every key of one part, and the board may outlast a lockout, so only what is in use is listed.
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
        const { rule, claim, digests } = target;
        const before = await this.describe(target, search);
        if (claim) this.activity.forget(claim);
        return (await engine.reset(rule, digests)) ? before : [];
      }),
    );
    const budgets = cleared.flat();
    for (const { rule, key } of budgets) engine.warn(`Reset by ${by}: rule "${rule}", key ${JSON.stringify(key)}.`);
    if (budgets.length === 0) engine.warn(`Reset by ${by}: nothing to clear.`);
    return { budgets, truncated: false, degraded: engine.storeError !== undefined };
  }

  private async describe(target: Target, search: Search): Promise<Budget> {
    const { id, rule, digests, claim, stopped, isLimitKnown } = target;
    const { engine } = this;
    const limited = claim && isLimitKnown && claim.limit !== Infinity ? claim : undefined;
    const { used, resetMs, lockedForMs, fallback } = await engine.read(rule, digests.key);
    // Over its limit, a key gets nothing from the first units that lapse.
    const [over] = limited && used > limited.capacity ? await engine.take([{ ...limited, cost: 0 }], true) : [];
    // `allow` and `deny` count nothing, and the fallback knows only the keys that it has seen.
    const isCounted = !fallback || (fallback === "local" && claim !== undefined);
    return {
      id,
      rule: rule.name,
      key: maskedKey(target, search),
      lockedForMs,
      denials: stopped?.denials ?? 0,
      lastDeniedAgoMs: stopped?.lastDeniedAt === undefined ? null : engine.clock.now() - stopped.lastDeniedAt,
      usage:
        isCounted && lockedForMs === 0
          ? { used, of: limited?.capacity ?? null, resetMs: over?.resetMs ?? resetMs }
          : null,
    };
  }
}
