// Decisions a second through PostgreSQL.
import pg from "pg";
import { finishWithSpeedOf, job, WINDOW_MS } from "./work.js";

const { contender, url, keys, calls } = job;
const limit = calls / keys;
const pool = new pg.Pool({ connectionString: url });

const contenders = {
  async Tidegate() {
    const { createLimiter } = await import("../../dist/index.mjs");
    const { postgresStore } = await import("../../dist/postgres.mjs");
    const store = postgresStore(url, { timeout: 5000 });
    const limiter = createLimiter({ rules: { r: { limit, window: `${WINDOW_MS}ms` } } }, { store });
    return async (key) => {
      const { allowed, degraded } = await limiter.consume("r", key);
      if (degraded) throw new Error("Tidegate decided without PostgreSQL.");
      return allowed;
    };
  },
  async "rate-limiter-flexible"() {
    const { RateLimiterPostgres } = (await import("rate-limiter-flexible")).default;
    const options = { storeClient: pool, points: limit, duration: WINDOW_MS / 1000 };
    let limiter;
    await new Promise((resolve, reject) => {
      limiter = new RateLimiterPostgres(options, (error) => (error ? reject(error) : resolve()));
    });
    const refused = (refusal) => (refusal instanceof Error ? Promise.reject(refusal) : false);
    return (key) => limiter.consume(key).then(() => true, refused);
  },
};

await pool.query("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
await finishWithSpeedOf(await contenders[contender]());
