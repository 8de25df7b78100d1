// npm run soak -- [MINUTES]: mixed traffic on every store, with edits, interventions and restarts, must end with flat
// memory, no held lease and nobody waiting.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { adminHandler } from "../dist/admin.mjs";
import { rateLimit } from "../dist/express.mjs";
import { limiterFromFile } from "../dist/file.mjs";
import { memoryStore } from "../dist/index.mjs";
import { postgresStore } from "../dist/postgres.mjs";
import { redisStore } from "../dist/redis.mjs";
import { sqliteStore } from "../dist/sqlite.mjs";
import { installPrograms } from "../scripts/programs.js";
import { postgresServer } from "../test/support/postgres-server.js";
import { freePort, scratchFile, startRedis } from "./harness.js";

const END = Date.now() + Number(process.argv[2] ?? 10) * 60_000;
const USERS = 50;
const SLOTS = 2;
const MAX_GROWTH = 1.1;

// Short windows, so that keys expire throughout. Every other edit starts one rule afresh.
const rulesFor = (edit) => `
trustedProxies: [loopback]
rules:
  default: { key: [ip, path], algorithm: fixed-window, limit: ${50 + (edit % 7)}, window: 10s }
  login: { match: POST /login, key: [ip, body.name], limit: 3, window: 10s, count: failures, clearOnSuccess: true, lockout: 20s }
  export: { match: /export, key: user.id, algorithm: concurrency, limit: ${SLOTS} }
  api: { match: /api, key: user.id, algorithm: token-bucket, limit: 100, window: ${10 + (edit >> 1)}s }
  day: { match: /api, key: user.id, algorithm: calendar, limit: 1000000, period: day }
  paced: { match: /paced, key: user.id, limit: 1, window: 2s, wait: ${3 + (edit % 2)}s }
  trial: { limit: 5, window: 10s, mode: shadow }`;

const advice = installPrograms(["redis-server", "initdb"]);
if (advice) throw new Error(advice);
const file = scratchFile("soak.yaml", rulesFor(0));
let redis = await startRedis();
const postgres = await postgresServer(await freePort());
const token = crypto.randomUUID();
const counts = { reloads: 0, outages: 0 };
const count = (name) => (counts[name] = (counts[name] ?? 0) + 1);
const pick = (size) => Math.floor(Math.random() * size);

async function startApp(store) {
  const limiter = await limiterFromFile(file, { store, log: () => {} });
  limiter.on("reload", () => count("reloads"));
  limiter.on("storeDown", () => count("outages"));
  limiter.on("waited", ({ outcome }) => count(`waited, ${outcome}`));
  limiter.on("denied", ({ rule }) => rule === "(block)" && count("blocked"));
  const app = express().set("env", "test").use("/admin", adminHandler(limiter, { token }));
  app.use(express.json(), rateLimit(limiter, { user: (incoming) => ({ id: incoming.headers.from }) }));
  app.post("/login", (incoming, response) => response.sendStatus(pick(4) ? 401 : 200));
  app.get("/export", async (incoming, response) => {
    await sleep(pick(40));
    if (pick(5) === 0) throw new Error("The query failed.");
    response.write("rows");
    await sleep(pick(40));
    response.end();
  });
  const server = app.use((incoming, response) => response.end()).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { limiter, port: server.address().port };
}

const stores = [memoryStore(), sqliteStore(scratchFile("soak.db")), redisStore(redis.url), postgresStore(postgres.url)];
const apps = await Promise.all(stores.map(startApp));
const agent = new Agent({ keepAlive: true });

async function client() {
  while (Date.now() < END) {
    const path = ["/login", "/export", "/api", "/page", "/paced"][pick(pick(16) ? 4 : 5)];
    const address = pick(2) ? `10.0.0.${pick(20)}` : `10.${pick(256)}.${pick(256)}.${pick(256)}`;
    const headers = { "x-forwarded-for": address, from: pick(USERS), "content-type": "application/json" };
    const call = request({
      host: "127.0.0.1",
      port: apps[pick(apps.length)].port,
      path,
      method: path === "/login" ? "POST" : "GET",
      headers,
      agent,
    });
    call.on("response", (response) => count(response.on("error", () => {}).resume().statusCode)).on("error", () => {});
    call.end(path === "/login" ? JSON.stringify({ name: `user ${pick(5)}` }) : undefined);
    if ((path === "/export" || path === "/paced") && pick(3) === 0)
      setTimeout(() => call.destroyed || (count("hang-ups"), call.destroy()), pick(50));
    await new Promise((resolve) => call.on("close", resolve));
    await sleep(20);
  }
}

const admin = ({ port }, route) =>
  fetch(`http://127.0.0.1:${port}/admin/${route}`, { headers: { authorization: `Bearer ${token}` } });

/** Half are lifted, and the rest end by themselves. None can be made while the store is away. */
async function intervene(app) {
  const { limiter } = app;
  const [earlier] = await limiter.interventions();
  if (earlier && pick(2)) await limiter.lift(earlier.id);
  await limiter.block(pick(2) ? { ip: `10.0.0.${pick(20)}` } : { "user.id": pick(USERS) }, { for: "8s" });
  await limiter.raise("paced", { "user.id": pick(USERS) }, { limit: 5, for: "8s" });
  await (await admin(app, "api/status")).json();
  count("interventions");
}

function unlessAway(error) {
  if (error.code !== "TG_STORE_AWAY") throw error;
}

const megabytes = [];
async function operator() {
  const middle = (Date.now() + END) / 2;
  for (let edit = 1; Date.now() < END; edit++) {
    await sleep(5000);
    writeFileSync(file, rulesFor(edit));
    for (const app of apps) await intervene(app).catch(unlessAway);
    if (Date.now() > middle && !counts.restarts) {
      count("restarts");
      await Promise.all([redis.stop(), postgres.crash()]);
      await sleep(3000);
      [redis] = await Promise.all([startRedis(redis.port), postgres.start()]);
    }
    globalThis.gc();
    megabytes.push((process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers) / 2 ** 20);
  }
}

await Promise.all([operator(), ...Array.from({ length: 32 }, client)]);
// The last blocks end. A lease would last 12 s if it were left to lapse.
await sleep(9000);
let heldSlots = 0;
let waiting = 0;
for (const app of apps) {
  const { limiter } = app;
  waiting += Number(/^tidegate_waiting (\d+)/m.exec(await (await admin(app, "metrics")).text())[1]);
  for (let user = 0; user < USERS; user++) {
    const { remaining, degraded } = await limiter.peek("export", user, { cost: 0 });
    heldSlots += degraded ? NaN : SLOTS - remaining;
  }
}
const fifth = Math.floor(megabytes.length / 5);
const meanOf = (n) => megabytes.slice(n * fifth, (n + 1) * fifth).reduce((sum, value) => sum + value) / fifth;
console.log({
  ...counts,
  heldSlots,
  waiting,
  megabytesByFifth: [0, 1, 2, 3, 4].map((n) => Number(meanOf(n).toFixed(1))),
});
const SEEN = [
  "reloads",
  "restarts",
  "outages",
  "hang-ups",
  "blocked",
  "waited, allowed",
  "waited, left",
  200,
  401,
  429,
];
// Records of recent traffic fill for five minutes.
const isFlat = meanOf(4) <= MAX_GROWTH * meanOf(2);
await postgres.remove();
process.exit(heldSlots + waiting === 0 && SEEN.every((name) => counts[name] > 0) && isFlat ? 0 : 1);
