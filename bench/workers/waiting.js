// Calls that wait for their turn: how fast they go with room to spare, or how well they keep to a limit.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { expectAdmitted, finish, job } from "./work.js";

const { contender, url, isPaced } = job;
/** The shortest interval that bottleneck's manual allows for a reservoir on Redis. */
const WINDOW_MS = 5000;
const WINDOWS = 2;
const IN_FLIGHT = 64;
const limit = isPaced ? 250 : 1e9;
const name = `r${randomUUID()}`;

async function tidegate(terms) {
  const { createLimiter, memoryStore } = await import("../../dist/index.mjs");
  const store = url
    ? (await import("../../dist/redis.mjs")).redisStore(url, { secret: "a secret", timeout: 5000 })
    : memoryStore();
  const limiter = createLimiter(
    { rules: { [name]: { ...terms, limit, window: `${WINDOW_MS}ms`, wait: "1m" } } },
    { store },
  );
  await limiter.peek(name, "key");
  return async (call) => {
    const { allowed, degraded } = await limiter.consume(name, "key");
    if (!allowed || degraded) throw new Error("Tidegate denied a call, or decided without its store.");
    return call();
  };
}

async function bottleneck(settings) {
  const { default: Bottleneck } = await import("bottleneck");
  const clustering = url && { datastore: "ioredis", clientOptions: url };
  const limiter = new Bottleneck({ id: name, ...settings, ...clustering });
  await limiter.ready();
  return (call) => limiter.schedule(call);
}

const reservoir = { reservoir: limit, reservoirRefreshAmount: limit, reservoirRefreshInterval: WINDOW_MS };
const minTime = WINDOW_MS / limit;
const contenders = {
  "Tidegate, sliding window": () => tidegate({}),
  "Tidegate, token bucket of one": () => tidegate({ algorithm: "token-bucket", burst: 1 }),
  "bottleneck, reservoir": () => bottleneck(reservoir),
  "bottleneck, minTime": () => bottleneck({ minTime }),
  "bottleneck, reservoir and minTime": () => bottleneck({ ...reservoir, minTime }),
};
const schedule = await contenders[contender]();

/** Each caller makes one call after another, for as long as `hasMore` says. */
async function run(hasMore, call) {
  const caller = async () => {
    while (hasMore()) await schedule(call);
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, caller));
}

async function callsASecond(forMs) {
  const start = performance.now();
  let calls = 0;
  await run(
    () => performance.now() - start < forMs,
    async () => calls++,
  );
  return (calls * 1000) / (performance.now() - start);
}

async function withRoomToSpare() {
  await callsASecond(250);
  return { perSecond: await callsASecond(750) };
}

async function paced() {
  // Work seldom comes just as a limiter's interval begins.
  await sleep(WINDOW_MS / 2);
  // Within the limit, the last of these comes no sooner than WINDOWS whole windows after the first.
  const calls = WINDOWS * limit + 1;
  const times = [];
  let asked = 0;
  await run(
    () => asked++ < calls,
    async () => times.push(performance.now()),
  );
  expectAdmitted(times.length, calls);
  const inWindowFrom = (start) => times.filter((time) => time >= start && time < start + WINDOW_MS).length;
  return {
    percentUsed: (100 * WINDOWS * WINDOW_MS) / (times.at(-1) - times[0]),
    mostInWindow: Math.max(...times.map(inWindowFrom)),
  };
}

finish(await (isPaced ? paced() : withRoomToSpare()));
