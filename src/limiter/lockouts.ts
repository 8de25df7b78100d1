import { messageOf } from "../errors.js";
import { putLatest } from "../runtime.js";
import { type Clock, type LockedKey, MAX_KEPT_KEY_LENGTH, type Store } from "../stores/contract.js";
import { detach, printable } from "../text.js";
import type { RuleClaim } from "./claims.js";
import { splitKey } from "./key.js";

const MAX_CLAIMS_KEPT = 1000;

/** Keeps the store's index of lockouts up to date. A failure there is worth a warning, and no more. */
export class Lockouts {
  /** The claims behind the latest lockouts that started here. A shared index holds no key's text. */
  private readonly claims = new Map<string, RuleClaim>();

  constructor(
    private readonly store: Store,
    private readonly clock: Clock,
    private readonly warn: (message: string) => void,
  ) {}

  keyOf({ rule, key }: RuleClaim): LockedKey {
    const fingerprint = (text: string): string => this.store.fingerprint(text);
    return {
      ruleId: fingerprint(rule.id),
      key: fingerprint(key),
      parts: splitKey(key, rule.key.length).map(fingerprint),
    };
  }

  claimBehind({ ruleId, key }: LockedKey): RuleClaim | undefined {
    return this.claims.get(ruleId + key);
  }

  async add(claim: RuleClaim, durationMs: number): Promise<void> {
    const locked = this.keyOf(claim);
    if (claim.key.length <= MAX_KEPT_KEY_LENGTH) {
      putLatest(this.claims, detach(locked.ruleId + locked.key), { ...claim, key: detach(claim.key) }, MAX_CLAIMS_KEPT);
    }
    await Promise.resolve(this.store.lockouts.add(locked, durationMs, this.clock)).catch(this.report);
  }

  async remove(locked: LockedKey): Promise<void> {
    this.claims.delete(locked.ruleId + locked.key);
    await Promise.resolve(this.store.lockouts.remove(locked)).catch(this.report);
  }

  private readonly report = (error: unknown): void => {
    this.warn(`The index of lockouts could not be updated: ${printable(messageOf(error))}`);
  };
}
