import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { installLocked } from "../../scripts/install.js";
import { createLimiter } from "../../src/index.ts";
import { HOUR } from "../support/limiter.js";
import { output, run } from "../support/process.js";

const tools = new URL("tools/", import.meta.url);
const cwd = fileURLToPath(tools);
const timerCases = createRequire(tools)("./timer-cases.cjs");

describe("Vitest", () =>
  timerCases((name, check) => test(name, () => expect(check()).resolves.toBeUndefined()), {
    fake: () => vi.useFakeTimers(),
    tick: (ms) => vi.advanceTimersByTime(ms),
    set: (time) => vi.setSystemTime(time),
    restore: () => vi.useRealTimers(),
  }));

test("Jest 29", { timeout: 600_000 }, async () => {
  installLocked(tools);
  const config = JSON.stringify({ testRegex: "on-jest", transform: {} });
  const { code, stderr } = await run(process.execPath, ["node_modules/jest/bin/jest.js", "--config", config], { cwd });
  expect(code, stderr).toBe(0);
});

test("node:test", async () => {
  expect(await output(process.execPath, ["--test", "on-node.cjs"], { cwd })).toMatch(/pass 10\b/);
});

function spentLimiter() {
  const limiter = createLimiter({ rules: { r: { limit: 1, window: "1m" } } });
  limiter.consumeSync("r", "k");
  return () => limiter.consumeSync("r", "k").allowed;
}

test("Vitest's setSystemTime is followed without fake timers too", () => {
  const isAllowed = spentLimiter();
  onTestFinished(() => vi.useRealTimers());
  vi.setSystemTime(Date.now() + HOUR);
  expect([isAllowed(), isAllowed()]).toEqual([true, false]);
});

test("steps of the wall clock give no budget, also where a framework has wrapped Date", () => {
  const isAllowed = spentLimiter();
  const RealDate = Date;
  let stepMs = 0;
  onTestFinished(() => vi.unstubAllGlobals());
  vi.stubGlobal(
    "Date",
    class extends RealDate {
      static now = () => RealDate.now() + stepMs;
    },
  );
  for (stepMs of [HOUR, -HOUR, 0, 2 * HOUR]) expect(isAllowed()).toBe(false);
});
