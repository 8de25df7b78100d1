import { describe, expect, test } from "vitest";
import { arrivalsIn, jobFor, limitedSite, NGINX_RATE, PROCESSES } from "../../bench/paced-trial.js";
import { lacks } from "../../scripts/programs.js";
import { freePort } from "../support/http.js";
import { atOnce, tally, tempFile } from "../support/limiter.js";
import { output } from "../support/process.js";
import { startNginx } from "../support/proxies.js";
import { noRedis, startRedis } from "../support/redis.js";
import { tempPath } from "../support/sqlite.js";

/** Checks that every call succeeds, and gives a way to see how nginx answered. */
async function sendAll(store, perSecond) {
  const [port, log] = [await freePort(), tempFile("arrivals.log", "")];
  await startNginx(port, limitedSite(port, log));
  const job = JSON.stringify(jobFor(port, store, perSecond));
  const printed = await atOnce(PROCESSES, () => output(process.execPath, ["bench/workers/paced.js", job]));
  expect(printed.map((text) => JSON.parse(text))).toEqual(Array(PROCESSES).fill({ 200: 250 }));
  return () => tally(arrivalsIn(log).map(({ status }) => status));
}

describe.skipIf(lacks("nginx")).for([
  { name: "Redis", missing: noRedis, store: async () => ({ redis: (await startRedis()).url }) },
  { name: "SQLite", missing: false, store: () => ({ sqlite: tempPath() }) },
])("four processes on $name send 1,000 calls to nginx", ({ missing, store }) => {
  test.skipIf(missing)("under a rule a little below its rate, none gets a 429", async () => {
    await expect.poll(await sendAll(await store(), NGINX_RATE * 0.95)).toEqual({ 200: 1000 });
  });

  // A slow machine may never reach nginx's rate, so no 429 is required.
  test.skipIf(missing)("under a rule that is too high, all still succeed", async () => {
    await expect.poll(await sendAll(await store(), NGINX_RATE * 1.3)).toMatchObject({ 200: 1000 });
  });
});
