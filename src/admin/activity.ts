import type { RuleClaim } from "../limiter/claims.js";
import type { Engine, Observer } from "../limiter/engine.js";
import { backgroundTimeout, putLatest } from "../runtime.js";
import { isGranted, MAX_KEPT_KEY_LENGTH, type Verdict } from "../stores/contract.js";
import { detach } from "../text.js";

export const STEP_MS = 10_000;
const STEPS = 90;
const MAX_RECENT_DENIALS = 1000;

export interface Denial {
  readonly claim: RuleClaim;
  count: number;
  at: number;
}

export interface History {
  readonly allowed: number[];
  readonly denied: number[];
}

/** What this instance has lately allowed and denied. */
export class Activity implements Observer {
  /** By rule id and key, the latest last. */
  readonly denials = new Map<string, Denial>();
  readonly histories = new Map<string, History>();

  constructor(private readonly engine: Engine) {
    engine.observers.push(this);
    this.stepLater();
  }

  observe(claims: readonly RuleClaim[], verdicts: readonly Verdict[]): void {
    const granted = isGranted(claims, verdicts);
    for (const [i, claim] of claims.entries()) {
      const denies = verdicts[i]!.retryAfterMs > 0;
      if (denies || granted) this.historyOf(claim.rule.name)[denies ? "denied" : "allowed"][STEPS - 1]!++;
      if (denies && !claim.rule.shadow && claim.key.length <= MAX_KEPT_KEY_LENGTH) this.recordDenial(claim);
    }
  }

  private recordDenial(claim: RuleClaim): void {
    const at = this.engine.clock.now();
    const known = this.denials.get(claim.rule.id + claim.key);
    if (known?.claim.limit === claim.limit && at - known.at < 1000) {
      known.count++;
      return;
    }
    const key = detach(claim.key);
    putLatest(
      this.denials,
      claim.rule.id + key,
      { claim: { ...claim, key }, count: (known?.count ?? 0) + 1, at },
      MAX_RECENT_DENIALS,
    );
  }

  private historyOf(name: string): History {
    let history = this.histories.get(name);
    if (!history)
      this.histories.set(
        name,
        (history = { allowed: new Array<number>(STEPS).fill(0), denied: new Array<number>(STEPS).fill(0) }),
      );
    return history;
  }

  private stepLater(): void {
    backgroundTimeout(() => {
      for (const [name, { allowed, denied }] of this.histories) {
        for (const counts of [allowed, denied]) counts.copyWithin(0, 1).fill(0, -1);
        if (!allowed.some(Boolean) && !denied.some(Boolean)) this.histories.delete(name);
      }
      if (!this.engine.closed) this.stepLater();
    }, STEP_MS);
  }
}
