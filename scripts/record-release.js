// Writes test/cases/release-redis.json: what the release leaves in Redis. Needs redis-server 7 or later.
// The release's own Lua runs on a clock in the year 2200, so that every value is still live when a test loads it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Redis } from "ioredis";
import { importRelease, RELEASE } from "../test/support/release.js";
import { pathOf } from "./programs.js";

const { createLimiter } = await importRelease("tidegate");
const { redisStore } = await importRelease("tidegate/redis");
const { rateLimit } = await importRelease("tidegate/node");

const START = Date.parse("2200-01-15T12:00:00Z");
const MINUTE = 60_000;
const STORE_OPTIONS = { plain: {}, "secret and prefix": { secret: "a secret for tests", prefix: "shop:" } };

const byUser = { manual: true, key: "user.id" };
const failures = { manual: true, key: ["ip", "body.username"], count: "failures", limit: 3, lockout: "2h" };
const rules = {
  fixed: { ...byUser, algorithm: "fixed-window", limit: 10, window: "1h" },
  sliding: { ...byUser, limit: 10, window: "1h", slots: 6 },
  bucket: { ...byUser, algorithm: "token-bucket", limit: 4, burst: 10, window: "1h" },
  calendar: { ...byUser, algorithm: "calendar", limit: 10, period: "month", timeZone: "Asia/Shanghai" },
  jobs: { ...byUser, algorithm: "concurrency", limit: 5 },
  "everyone: all/day": { manual: true, key: [], algorithm: "calendar", limit: 10, period: "day" },
  address: { manual: true, limit: 10, window: "1h" },
  sms: { manual: true, key: "body.phone", limit: 1, window: "1h", lockout: "2h" },
  "login-fixed": { ...failures, algorithm: "fixed-window", window: "1h" },
  "login-sliding": { ...failures, window: "1h" },
  "login-bucket": { ...failures, algorithm: "token-bucket", window: "1d" },
  "login-calendar": { ...failures, algorithm: "calendar", period: "day" },
  api: { match: "/api", key: "header.x-key", limit: 5, window: "1h" },
  search: { match: "/search", key: ["path", "header.x-key"], limit: 1, window: "1h", lockout: "2h" },
};
const LOGINS = Object.keys(rules).filter((name) => name.startsWith("login-"));

let now = START;
performance.now = () => now - START;

/** Swaps the server's time for `now`. The microseconds still rise, as they name windows and leases. */
function onOurClock(client) {
  const evaluate = client.eval.bind(client);
  let micros = 0;
  client.eval = (source, ...rest) => {
    const time = `{ ${now / 1000}, ${(micros += 2)} }`;
    if (micros >= 1000) throw new Error("Too many calls for one millisecond.");
    return evaluate(source.replace(/(redis\.)?call\("TIME"\)/, time), ...rest);
  };
  return client;
}

async function requestsWithoutAKey(limiter, paths) {
  const guard = rateLimit(limiter);
  const server = createServer((request, response) => guard(request, response, () => response.end()));
  await once(server.listen(0, "127.0.0.1"), "listening");
  for (const path of paths) await (await fetch(`http://127.0.0.1:${server.address().port}${path}`)).text();
  server.close();
}

async function play(limiter) {
  const moveTo = async (minutes) => {
    now = START + minutes * MINUTE;
    await limiter.peek("fixed", "nobody");
  };
  const attempt = (rule, name) => limiter.reserve(rule, ["203.0.113.1", name]);
  const fail = async (name) => {
    for (const rule of LOGINS) await (await attempt(rule, name)).settle("failure");
  };

  await moveTo(0);
  for (const rule of ["fixed", "bucket", "calendar"]) await limiter.consume(rule, "ann", { cost: 4 });
  await limiter.consume("sliding", "ann", { cost: 1 });
  await limiter.consume("sliding", "张三", { cost: 7 });
  await limiter.consume([{ rule: "everyone: all/day", cost: 2 }]);
  await limiter.consume("address", "203.0.113.1", { cost: 3 });
  await limiter.consume("address", "2001:db8::1", { cost: 5 });
  for (const name of ["failed-twice", "unsettled", "locked"]) await fail(name);

  await moveTo(15);
  await limiter.consume("sliding", "ann", { cost: 2 });
  await limiter.consume("bucket", "ann", { cost: 3 });
  for (const name of ["failed-twice", "locked", "locked"]) await fail(name);
  for (const rule of LOGINS) await attempt(rule, "unsettled");

  await moveTo(30);
  await limiter.consume("sliding", "ann", { cost: 3 });
  for (let i = 0; i < 2; i++) await limiter.consume("sms", "13800000000");
  await requestsWithoutAKey(limiter, ["/api", "/api", "/search", "/search"]);
  for (const cost of [1, 2]) await limiter.reserve("jobs", "ann", { cost });
  for (const name of ["reset", "reset-then-busy"]) {
    await limiter.reserve("jobs", name, { cost: 3 });
    await limiter.reset("jobs", name);
  }
  await limiter.reserve("jobs", "reset-then-busy");
}

/** Leaves out the ids of batches, which are random and last a minute at most. */
async function dump(client) {
  const entries = [];
  for (const key of (await client.keys("*")).filter((name) => !name.includes(":batch:")).sort()) {
    const content = key.endsWith(":lockouts")
      ? { membersAndScores: await client.zrange(key, 0, -1, "WITHSCORES") }
      : { hex: (await client.getBuffer(key)).toString("hex") };
    entries.push({ key, expiresAt: await client.pexpiretime(key), ...content });
  }
  return entries;
}

async function record(socket, options) {
  const client = onOurClock(new Redis(socket).on("error", () => {}));
  await client.flushall();
  now = START;
  const limiter = createLimiter({ rules }, { store: redisStore(client, { ...options, timeout: 5000 }) });
  await play(limiter);
  // Before closing, which gives the leases back.
  const entries = await dump(client);
  await limiter.close();
  await client.quit();
  return entries;
}

const folder = mkdtempSync(join(tmpdir(), "tidegate-record-"));
const socket = join(folder, "redis.sock");
const redis = spawn(pathOf("redis-server"), ["--port", "0", "--unixsocket", socket, "--save", ""], { cwd: folder });
try {
  const stores = [];
  for (const [name, options] of Object.entries(STORE_OPTIONS))
    stores.push({ name, options, entries: await record(socket, options) });
  const fixture = {
    about: `Recorded from commit ${RELEASE} by scripts/record-release.js.`,
    start: START,
    rules,
    stores,
  };
  writeFileSync(new URL("../test/cases/release-redis.json", import.meta.url), `${JSON.stringify(fixture, null, 2)}\n`);
} finally {
  redis.kill();
  await once(redis, "exit");
  rmSync(folder, { recursive: true });
}
