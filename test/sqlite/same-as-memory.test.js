import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { sqliteStore } from "../../src/sqlite.ts";
import { storeContract } from "../../src/testing.ts";
import { testLimiter } from "../support/limiter.js";
import { expectSameAsMemory } from "../support/shared-store-checks.js";
import { sqliteOnLimiterClock, tempPath } from "../support/sqlite.js";

describe("the contract", () => {
  const folder = mkdtempSync(join(tmpdir(), "tidegate-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  storeContract(
    (name, run) => test(name, () => expect(run()).resolves.toBeUndefined()),
    () => sqliteStore(join(folder, "counts.db")),
  );
});

test("random histories give the same decisions as in memory", () => expectSameAsMemory(sqliteOnLimiterClock));

test("consumeSync comes after the calls before it, though nobody awaited them", async () => {
  const { limiter } = testLimiter({ rules: { r: { limit: 3, window: "1h" } } }, { store: sqliteStore(tempPath()) });
  expect(limiter.consumeSync("r", "k", { cost: 3 }).remaining).toBe(0);
  const earlier = [limiter.reset("r", "k"), limiter.consume("r", "k")];
  expect(limiter.consumeSync("r", "k").remaining).toBe(1);
  expect(await Promise.all(earlier)).toMatchObject([true, { remaining: 2, degraded: false }]);
});
