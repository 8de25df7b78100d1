import { deepStrictEqual as equal, ok } from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import type { Claim, Clock, Settlement, Store, StoredRule, StoreHost, Verdict } from "./contract.js";

const HOUR_MS = 3_600_000;
const SHORT_WINDOW_MS = 500;
const WINDOWED = ["fixed-window", "sliding-window", "token-bucket"] as const;

/** One store, attached for the length of a check. */
class Trial implements StoreHost {
  private time = Date.now();
  private readonly known: StoredRule[] = [];
  readonly clock: Clock = { now: () => this.time, wall: () => this.time };
  readonly rules = (): StoredRule[] => this.known;
  readonly emit = (): void => undefined;

  constructor(readonly store: Store) {}

  /** A claim of 1 under a new rule. */
  claim(algorithm: StoredRule["algorithm"], limit: number, settings: Partial<StoredRule> = {}): Claim {
    const { windowMs = HOUR_MS } = settings;
    const timing = { windowMs, slotMs: windowMs / 10, period: "month", timeZone: "UTC" } as const;
    const policy = { shadow: false, lockoutMs: 0, countsFailures: false, onStoreError: "deny" } as const;
    const rule = { name: "contract", id: crypto.randomUUID(), algorithm, ...timing, ...policy, ...settings };
    this.known.push(rule);
    this.store.attach(this);
    return { rule, key: "key", cost: 1, limit, capacity: limit, held: true };
  }

  async take(...claims: [Claim, ...Claim[]]): Promise<Verdict> {
    return (await this.store.take(claims, this.clock, false))[0]!;
  }

  async left(claim: Claim): Promise<number> {
    return (await this.store.take([{ ...claim, cost: 0 }], this.clock, true))[0]!.remaining;
  }

  async settle(claim: Claim, verdict: Verdict, cost: number, effect: Settlement["effect"] = "none"): Promise<number> {
    return this.store.settle({ claim, verdict, cost, effect }, this.clock);
  }

  /** Moves the given clock and real time together, since a store may follow either. */
  async wait(ms: number): Promise<void> {
    this.time += ms;
    await sleep(ms + 2);
  }
}

type Check = readonly [name: string, run: (trial: Trial) => Promise<void>];

const everyAlgorithm = ([...WINDOWED, "calendar", "concurrency"] as const).flatMap((algorithm): Check[] => [
  [
    `${algorithm}: a race admits exactly the limit, for each key`,
    async (trial) => {
      const claim = trial.claim(algorithm, 7);
      const verdicts = await Promise.all(
        Array.from({ length: 100 }, (_, i) => trial.take({ ...claim, key: `key ${i % 2}` })),
      );
      equal(verdicts.filter((verdict) => verdict.retryAfterMs === 0).length, 14);
    },
  ],
  [
    `${algorithm}: a denial or a trial spends nothing under any rule`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      equal((await trial.take(claim, { ...trial.claim(algorithm, 0), key: "another key" })).remaining, 5);
      equal((await trial.take({ ...claim, cost: 6 })).retryAfterMs, Infinity);
      equal((await trial.store.take([claim], trial.clock, true))[0]!.remaining, 4);
      equal(await trial.left(claim), 5);
    },
  ],
  [
    `${algorithm}: a new limit applies to what is already spent`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      await trial.take({ ...claim, cost: 3 });
      equal([await trial.left({ ...claim, capacity: 2 }), await trial.left({ ...claim, capacity: 9 })], [0, 6]);
    },
  ],
  [
    `${algorithm}: a refund comes back, unless a reset came first`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      await trial.settle(claim, await trial.take(claim), 0);
      equal(await trial.left(claim), 5);
      const old = await trial.take(claim);
      equal(await trial.store.reset(claim.rule, claim.key, trial.clock), true);
      equal(await trial.store.reset(claim.rule, claim.key, trial.clock), false);
      await trial.take(claim);
      await trial.settle(claim, old, 0);
      equal(await trial.left(claim), 4);
    },
  ],
]);

const everyWindow = WINDOWED.flatMap((algorithm): Check[] => [
  [
    `${algorithm}: budget returns as advised, and a late refund adds none`,
    async (trial) => {
      const claim = trial.claim(algorithm, 1, { windowMs: SHORT_WINDOW_MS });
      const [first, second] = await Promise.all([trial.take(claim), trial.take(claim)]);
      ok(second.retryAfterMs > 0 && second.retryAfterMs <= SHORT_WINDOW_MS);
      await trial.wait(second.retryAfterMs);
      const [next, , left] = await Promise.all([trial.take(claim), trial.settle(claim, first, 0), trial.left(claim)]);
      equal([next.retryAfterMs, left], [0, 0]);
    },
  ],
  [
    `${algorithm}: a cost above the reservation is charged in full`,
    async (trial) => {
      const claim = trial.claim(algorithm, 5);
      await trial.settle(claim, await trial.take(claim), 8);
      equal(await trial.left({ ...claim, capacity: 10 }), 2);
    },
  ],
]);

const policies: Check[] = [
  [
    "a lockout is found by one part of its key, and reset by what was found",
    async (trial) => {
      const { store, clock } = trial;
      const claim = trial.claim("fixed-window", 1);
      const [ruleId, key, part] = [claim.rule.id, claim.key, crypto.randomUUID()].map((text) =>
        store.fingerprint(text),
      ) as [string, string, string];
      const locked = { ruleId, key, parts: [store.fingerprint("address"), part] };
      await trial.take(claim);
      await store.lockouts.add(locked, HOUR_MS, clock);
      equal(
        (await store.lockouts.find([part], 10, clock)).map((found) => ({
          ...found,
          remainingMs: found.remainingMs > 0,
        })),
        [{ ...locked, remainingMs: true }],
      );
      equal((await store.peekFingerprint({ ...claim, key, cost: 0 }, clock))?.remaining, 0);
      equal(await store.resetFingerprint(claim.rule, key, clock), true);
      await store.lockouts.remove(locked);
      equal([await store.lockouts.find([part], 10, clock), await trial.left(claim)], [[], 1]);
    },
  ],
  [
    "an advisory claim denies nothing, and is charged only if it fits",
    async (trial) => {
      const [enforced, advisory] = [trial.claim("fixed-window", 5), trial.claim("fixed-window", 1, { shadow: true })];
      await trial.take(enforced, advisory);
      await trial.take(enforced, advisory);
      equal([await trial.left(enforced), await trial.left({ ...advisory, capacity: 5 })], [3, 4]);
    },
  ],
  [
    "a lockout starts at the first denial, once, and a reset lifts it",
    async (trial) => {
      const claim = trial.claim("fixed-window", 1, { lockoutMs: 2 * HOUR_MS });
      const verdicts = [await trial.take(claim), await trial.take(claim), await trial.take(claim)];
      equal(
        verdicts.map((verdict) => verdict.lockedForMs),
        [0, 2 * HOUR_MS, 0],
      );
      ok(verdicts[2]!.retryAfterMs > HOUR_MS);
      await trial.store.reset(claim.rule, claim.key, trial.clock);
      equal(await trial.left(claim), 1);
    },
  ],
  [
    "only settled failures lock, and a clear forgets them",
    async (trial) => {
      const claim = trial.claim("sliding-window", 2, { lockoutMs: 2 * HOUR_MS, countsFailures: true });
      await trial.settle(claim, await trial.take(claim), 1, "fail");
      await trial.settle(claim, await trial.take(claim), 0, "clear");
      const [first, second, denied] = [await trial.take(claim), await trial.take(claim), await trial.take(claim)];
      equal(
        [denied.lockedForMs, await trial.settle(claim, first, 1, "fail"), await trial.settle(claim, second, 1, "fail")],
        [0, 0, 2 * HOUR_MS],
      );
    },
  ],
];

/** Registers what every store must do with a test runner's `test`. Each check gets a store of its own. */
export function storeContract(
  test: (name: string, run: () => Promise<void>) => unknown,
  createStore: () => Store | Promise<Store>,
): void {
  for (const [name, run] of [...everyAlgorithm, ...everyWindow, ...policies]) {
    test(name, async () => {
      const trial = new Trial(await createStore());
      try {
        await run(trial);
      } finally {
        await trial.store.detach(trial);
      }
    });
  }
}
