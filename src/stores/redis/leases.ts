import { backgroundTimeout, type Timer } from "../../runtime.js";
import type { Claim, Clock, Verdict } from "../contract.js";
import type { MemoryStore } from "../memory/store.js";
import { Code, LEASE_MS } from "./batch.js";
import type { Link } from "./link.js";

const RENEW_INTERVAL_MS = LEASE_MS / 4;

interface Lease {
  readonly claim: Claim;
  readonly digest: string;
  readonly id: number;
  /** Frees the same slot in the local store, where it counts if Redis goes away. */
  readonly freeLocally: () => void;
}

/** The concurrency slots that this instance holds in Redis. */
export class Leases {
  private readonly held = new Map<Verdict, Lease>();
  private timer: Timer | undefined;

  constructor(
    private readonly link: Link,
    private readonly local: MemoryStore,
  ) {}

  hold(claim: Claim, digest: string, verdict: Verdict, clock: Clock): void {
    const mirror = { ...claim, capacity: Infinity, rule: { ...claim.rule, lockoutMs: 0 } };
    const mirrored = this.local.take([mirror], clock, false)[0]!;
    const freeLocally = (): void =>
      void this.local.settle({ claim: mirror, verdict: mirrored, cost: 0, effect: "none" }, clock);
    this.held.set(verdict, { claim, digest, id: verdict.receipt, freeLocally });
    this.timer ??= this.renewLater();
  }

  forget(verdict: Verdict): void {
    this.held.get(verdict)?.freeLocally();
    this.held.delete(verdict);
  }

  renewAll(): void {
    for (const [verdict, { claim, digest, id }] of this.held) {
      void this.link.call(Code.renew, claim, digest, [id]).then((result) => {
        // A reset has taken the lease.
        if (result?.receipt === 0) this.forget(verdict);
      });
    }
  }

  releaseAll(): void {
    clearTimeout(this.timer);
    for (const { claim, digest, id } of this.held.values())
      void this.link.call(Code.settle, claim, digest, [id, 0, 0, "none"]);
    this.held.clear();
  }

  private renewLater(): Timer {
    return backgroundTimeout(() => {
      this.renewAll();
      this.timer = this.held.size > 0 ? this.renewLater() : undefined;
    }, RENEW_INTERVAL_MS);
  }
}
