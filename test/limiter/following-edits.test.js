import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { limiterFromFile } from "../../src/file.ts";
import { eventsOf, tempFile, tempFolder } from "../support/limiter.js";
import { runModule } from "../support/process.js";

const rulesWith = (limit) => `rules:\n  r: { limit: ${limit}, window: 1h }\n`;

async function follow(file) {
  const logs = [];
  const limiter = await limiterFromFile(file, { log: (line) => logs.push(line) });
  onTestFinished(() => limiter.close());
  await limiter.consume("r", "k");
  return { limiter, logs, left: async () => (await limiter.peek("r", "k", { cost: 0 })).remaining };
}

test("a file rewritten in place or renamed over is followed, and counts survive", async () => {
  const file = tempFile("rules.yaml", rulesWith(2));
  const { left } = await follow(file);
  writeFileSync(file, rulesWith(5));
  await expect.poll(left).toBe(4);
  writeFileSync(`${file}.new`, rulesWith(8));
  renameSync(`${file}.new`, file);
  await expect.poll(left).toBe(7);
});

test("a folder swapped by symlink, as Kubernetes does, is followed", async () => {
  const folder = tempFolder();
  const publish = (limit) => {
    mkdirSync(join(folder, `..v${limit}`));
    writeFileSync(join(folder, `..v${limit}`, "rules.yaml"), rulesWith(limit));
    symlinkSync(`..v${limit}`, join(folder, "..next"));
    renameSync(join(folder, "..next"), join(folder, "..data"));
  };
  publish(2);
  symlinkSync("..data/rules.yaml", join(folder, "rules.yaml"));
  const { left } = await follow(join(folder, "rules.yaml"));
  for (const limit of [5, 8]) {
    publish(limit);
    await expect.poll(left).toBe(limit - 1);
  }
});

test.for([
  ["broken", (file) => writeFileSync(file, "rules:\n  r: { max: 9, window: 1h }"), /line 2.*"limit"/],
  ["empty", (file) => writeFileSync(file, ""), /is empty/],
  ["missing", (file) => rmSync(file), /cannot be read/],
])("a %s file keeps the last good rules and says why", async ([, spoil, reason]) => {
  const file = tempFile("rules.yaml", rulesWith(2));
  const { limiter, left, logs } = await follow(file);
  const errors = eventsOf(limiter, "reloadError");
  spoil(file);
  await expect.poll(() => errors.length).toBe(1);
  expect(errors[0].error.message).toMatch(reason);
  expect(logs).toEqual([expect.stringMatching(reason)]);
  expect(await left()).toBe(1);
  writeFileSync(file, rulesWith(5));
  await expect.poll(left).toBe(4);
});

test("a limiter that is never closed lets the process end", async () => {
  const file = JSON.stringify(tempFile("rules.yaml", rulesWith(2)));
  const source = `import { limiterFromFile } from "tidegate/file"; console.log((await (await limiterFromFile(${file})).consume("r", "k")).remaining);`;
  expect(await runModule(source)).toMatch("1");
});
