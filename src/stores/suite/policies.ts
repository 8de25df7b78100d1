import { deepStrictEqual as equal, ok } from "node:assert";
import type { Verdict } from "../../budget/claim.js";
import { LEASE_WAIT_MS } from "../../budget/leases.js";
import type { Renew } from "../../budget/operation.js";
import { type Check, HOUR_MS } from "./trial.js";

export const policyChecks: Check[] = [
  [
    "instances that share their data lose no charge in a race, also on keys that are new",
    async (trial, another) => {
      const instances = [trial, await another(), await another()];
      const sign = trial.claim("fixed-window", 1);
      await trial.take(sign);
      const sharing = (await instances[1]!.used(sign)) > 0 ? instances : [trial];
      for (let round = 0; round < 10; round++) {
        const claims = [trial.claim("fixed-window", 99), trial.claim("sliding-window", 99)];
        await Promise.all(
          sharing.map(async (instance, i) => {
            for (let n = 0; n < 3; n++) await instance.take(i % 2 ? claims.toReversed() : claims);
          }),
        );
        for (const claim of claims)
          equal(
            await trial.used(claim),
            3 * sharing.length,
            "A charge was lost. Do all instances take the same locks?",
          );
      }
    },
  ],
  [
    "a shadow claim denies nothing, and is charged only if it fits",
    async (trial) => {
      const claims = [trial.claim("fixed-window", 5), trial.claim("fixed-window", 1, { shadow: true })];
      await trial.take(claims);
      await trial.take(claims);
      equal(await Promise.all(claims.map((claim) => trial.used(claim))), [2, 1]);
    },
  ],
  [
    "only settled failures lock, and a clear forgets them",
    async (trial) => {
      const claim = trial.claim("sliding-window", 2, { lockoutMs: 2 * HOUR_MS, countsFailures: true });
      await trial.settle(claim, await trial.take(claim), 1, "fail");
      await trial.settle(claim, await trial.take(claim), 0, "clear");
      const [first, second, denied] = [await trial.take(claim), await trial.take(claim), await trial.take(claim)];
      equal([denied.lockedForMs, denied.liftable], [0, true]);
      const settled = [await trial.settle(claim, first, 1, "fail"), await trial.settle(claim, second, 1, "fail")];
      equal(
        settled.map(({ startsLockout, lockedForMs }) => [startsLockout, lockedForMs]),
        [
          [false, 0],
          [true, 2 * HOUR_MS],
        ],
      );
    },
  ],
  [
    "a lock shuts a key out under any rule, is never shortened, and ends at a reset",
    async (trial) => {
      for (const algorithm of ["token-bucket", "concurrency"] as const) {
        const claim = trial.claim(algorithm, 2);
        const lock = async (durationMs: number): Promise<Verdict> =>
          (await trial.run({ kind: "lock", budget: { rule: claim.rule, key: claim.key }, durationMs }))[0]!;
        const [first, second] = [await lock(2 * HOUR_MS), await lock(1)];
        equal([first.startsLockout, first.lockedForMs, second.startsLockout], [true, 2 * HOUR_MS, false]);
        ok((await trial.take(claim)).retryAfterMs > HOUR_MS);
        await trial.look("reset", claim);
        equal((await trial.take(claim)).retryAfterMs, 0);
      }
    },
  ],
  [
    "a mark keeps room for a large claim against smaller ones, until that is granted",
    async (trial) => {
      const small = trial.claim("fixed-window", 10);
      const large = { ...small, cost: 9 };
      const taken = [await trial.take(small), await trial.take(small)];
      await trial.run({ kind: "take", claims: [large], mode: "charge-only", marks: true });
      await trial.settle(small, taken[0]!, 0);
      ok((await trial.take(small)).retryAfterMs > 0);
      const granted = await trial.take(large);
      await trial.settle(large, granted, 0);
      equal([granted.retryAfterMs, (await trial.take(small)).retryAfterMs], [0, 0]);
    },
  ],
  [
    "a lease ends at its settle whatever the cost, and frees only its own work",
    async (trial) => {
      const claim = trial.claim("concurrency", 4);
      const large = { ...claim, cost: 2 };
      const [mine, theirs] = [await trial.take(large), await trial.take(claim, "whole", "b")];
      await trial.take(claim);
      equal((await trial.take(claim)).retryAfterMs, LEASE_WAIT_MS);
      equal([(await trial.settle(large, mine, 9)).used, (await trial.settle(claim, theirs, 1)).used], [2, 1]);
    },
  ],
  [
    "a renewal keeps a lease, recounts it if asked, and puts back one that was lost",
    async (trial) => {
      const claim = trial.claim("concurrency", 9);
      const { receipt } = await trial.take(claim);
      const renew = async (cost: number, id: number, mode: Renew["mode"]): Promise<number> =>
        (await trial.run({ kind: "renew", claim: { ...claim, cost }, receipt: id, mode }))[0]!.used;
      equal(
        [await renew(3, receipt, "extend"), await renew(3, receipt, "recount"), await renew(2, receipt + 1, "extend")],
        [1, 3, 5],
      );
    },
  ],
  [
    "a backfill is charged past the limit, starts no lockout, lapses as told, and gives way to a later reset",
    async (trial) => {
      for (const algorithm of ["fixed-window", "sliding-window"] as const) {
        const claim = { ...trial.claim(algorithm, 2, { lockoutMs: HOUR_MS }), cost: 3, held: false };
        const backfill = async (ageMs: number): Promise<Verdict> =>
          (await trial.run({ kind: "backfill", claim, ageMs, lastsMs: HOUR_MS / 2 }))[0]!;
        const { used, lockedForMs, resetMs } = await backfill(HOUR_MS / 2);
        equal([used, lockedForMs, resetMs], [3, 0, HOUR_MS / 2]);
        await trial.run({ kind: "reset", budget: { rule: claim.rule, key: claim.key }, ageMs: HOUR_MS / 4 });
        equal([(await backfill(HOUR_MS / 2)).used, (await backfill(HOUR_MS / 8)).used], [0, 3]);
      }
    },
  ],
  [
    "the board, if there is one, lists a topic's entries until they expire or are removed",
    async (trial) => {
      const { board } = trial.store;
      if (!board) return;
      const topic = crypto.randomUUID().slice(0, 8);
      const entries = { brief: 20, removed: HOUR_MS, "a {long} one": 3 * HOUR_MS, 短: 2 * HOUR_MS };
      await board.post(topic, { text: "短", expiresInMs: 9 * HOUR_MS }, trial.time);
      for (const [text, expiresInMs] of Object.entries(entries))
        await board.post(topic, { text, expiresInMs }, trial.time);
      await board.post(`${topic}2`, { text: "other", expiresInMs: HOUR_MS }, trial.time);
      await board.remove(topic, "removed", trial.time);
      await trial.wait(entries.brief);
      const [all, first] = [await board.list(topic, 10, trial.time), await board.list(topic, 1, trial.time)];
      equal([all.map(({ text }) => text), first.length], [["a {long} one", "短"], 1]);
      ok(all[1]!.expiresInMs > HOUR_MS && all[1]!.expiresInMs < 2 * HOUR_MS);
    },
  ],
];
