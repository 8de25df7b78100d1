// Decisions a second through a SQLite file. Both run in WAL mode, with synchronous=NORMAL.
import { createRequire } from "node:module";
import { expectAdmitted, finish, job, runnerOf, WINDOW_MS } from "./work.js";

const { contender, file, keys, calls, inFlight } = job;
const limit = calls / keys;

async function tidegate() {
  const { createLimiter } = await import("../../dist/index.mjs");
  const { sqliteStore } = await import("../../dist/sqlite.mjs");
  const limiter = createLimiter({ rules: { r: { limit, window: `${WINDOW_MS}ms` } } }, { store: sqliteStore(file) });
  const judge = ({ allowed, degraded }) => (degraded ? Promise.reject(new Error("Degraded.")) : allowed);
  return (key) => limiter.consume("r", key).then(judge);
}

async function flexible() {
  const require = createRequire(new URL("../sqlite/", import.meta.url));
  const storeClient = new (require("better-sqlite3"))(file);
  storeClient.exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL");
  const options = { storeClient, storeType: "better-sqlite3", points: limit, duration: WINDOW_MS / 1000 };
  let limiter;
  await new Promise((resolve, reject) => {
    const { RateLimiterSQLite } = require("rate-limiter-flexible");
    limiter = new RateLimiterSQLite({ ...options, tableName: "r" }, (error) => (error ? reject(error) : resolve()));
  });
  const refused = (refusal) => (refusal instanceof Error ? Promise.reject(refusal) : false);
  return (key) => limiter.consume(key).then(() => true, refused);
}

const ask = await (contender === "Tidegate" ? tidegate() : flexible());

const run = runnerOf(ask, keys, inFlight);

await run(calls / 4, 11);
const start = performance.now();
expectAdmitted(await run(calls, 10), calls);
const perSecond = (calls * 1000) / (performance.now() - start);
expectAdmitted(await run(100, 10), 0);
finish({ perSecond });
