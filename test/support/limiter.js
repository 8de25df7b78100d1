import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { createLimiter } from "../../src/index.ts";

export const START = Date.parse("2027-01-01T00:00:00Z");
export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** A limiter on a clock that the test moves, with its log. It closes with the test. */
export function testLimiter(config, options = {}) {
  const time = { now: START };
  const logs = [];
  const limiter = createLimiter(config, { clock: () => time.now, log: (line) => logs.push(line), ...options });
  onTestFinished(() => limiter.close());
  return { limiter, time, logs };
}

export function eventsOf(limiter, name) {
  const events = [];
  limiter.on(name, (event) => events.push(event));
  return events;
}

export function tempFolder() {
  const folder = mkdtempSync(join(tmpdir(), "tidegate-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function tempFile(name, content) {
  const file = join(tempFolder(), name);
  writeFileSync(file, content);
  return file;
}

/** Runs `action` this many times, one after another. */
export async function times(count, action) {
  const results = [];
  for (let i = 0; i < count; i++) results.push(await action(i));
  return results;
}

export function atOnce(count, action) {
  return Promise.all(Array.from({ length: count }, (_, i) => action(i)));
}

export function tally(values) {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}

export function deferred() {
  let resolve;
  const promise = new Promise((settle) => (resolve = settle));
  return { promise, resolve };
}
