// Decisions a second through a SQLite file. Both run in WAL mode, with synchronous=NORMAL.
import { createRequire } from "node:module";
import { finishWithSpeedOf, job, WINDOW_MS } from "./work.js";

const { contender, file, keys, calls } = job;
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

await finishWithSpeedOf(await (contender === "Tidegate" ? tidegate() : flexible()));
