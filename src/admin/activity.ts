import { LruMap } from "toad-cache";
import { idOf, isGranted, type Verdict } from "../budget/claim.js";
import type { RuleClaim } from "../limiter/claims.js";
import type { Engine } from "../limiter/engine.js";
import { MAX_KEPT_KEY_LENGTH } from "../limiter/lockouts.js";
import type { Observer } from "../limiter/reporter.js";
import { backgroundTimeout } from "../runtime.js";
import { detach } from "../text.js";

export const STEP_MS = 10_000;
const STEPS = 90;
export const MAX_STOPPED_KEYS = 1000;

/** A key that this instance has denied or locked out. A shared store holds no key's text, so only this does. */
export interface StoppedKey {
  readonly claim: RuleClaim;
  denials: number;
  lastDeniedAt: number | undefined;
}

export interface History {
  readonly allowed: number[];
  readonly denied: number[];
}

/** What this instance has lately allowed and denied. */
export class Activity implements Observer {
  readonly histories = new Map<string, History>();
  private readonly stopped = new LruMap<StoppedKey>(MAX_STOPPED_KEYS);

  constructor(private readonly engine: Engine) {
    engine.reporter.observers.push(this);
    this.stepLater();
  }

  observe(claims: readonly RuleClaim[], verdicts: readonly Verdict[]): void {
    const granted = isGranted(claims, verdicts);
    for (const [i, claim] of claims.entries()) {
      const denies = verdicts[i]!.retryAfterMs > 0;
      if (denies || granted) this.historyOf(claim.rule.name)[denies ? "denied" : "allowed"][STEPS - 1]!++;
      if (denies && !claim.rule.shadow) this.addStop(claim, 1);
    }
  }

  observeLockout(claim: RuleClaim): void {
    this.record(claim);
  }

  /** Counts what another process decided. */
  addTraffic(rule: string, { allowed, denied }: { allowed: number; denied: number }): void {
    const history = this.historyOf(rule);
    history.allowed[STEPS - 1]! += allowed;
    history.denied[STEPS - 1]! += denied;
  }

  addStop(claim: RuleClaim, denials: number): void {
    const stopped = this.record(claim);
    if (!stopped || denials === 0) return;
    stopped.denials += denials;
    stopped.lastDeniedAt = this.engine.clock.now();
  }

  /** The latest denied first. */
  stoppedKeys(): StoppedKey[] {
    const keys = [...this.stopped.items.values()].map(({ value }) => value);
    return keys.reverse().sort((a, b) => (b.lastDeniedAt ?? 0) - (a.lastDeniedAt ?? 0));
  }

  forget(claim: RuleClaim): void {
    this.stopped.delete(idOf(claim));
  }

  private record(claim: RuleClaim): StoppedKey | undefined {
    if (claim.key.length > MAX_KEPT_KEY_LENGTH) return undefined;
    const known = this.stopped.get(idOf(claim));
    if (known?.claim.rule === claim.rule && known.claim.capacity === claim.capacity) return known;
    const kept = { ...claim, key: detach(claim.key) };
    const stopped = { claim: kept, denials: known?.denials ?? 0, lastDeniedAt: known?.lastDeniedAt };
    this.stopped.set(idOf(kept), stopped);
    return stopped;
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
