// One of several processes that send calls through pacedFetch. Prints how many ended in each status.
import { pacedFetch } from "../../dist/client.mjs";
import { createLimiter } from "../../dist/index.mjs";

const { url, redis, sqlite, rule, calls, inFlight } = JSON.parse(process.argv[2]);
// A busy machine is not to pass for an outage.
const options = { timeout: 10_000 };
const store = redis
  ? (await import("../../dist/redis.mjs")).redisStore(redis, options)
  : (await import("../../dist/sqlite.mjs")).sqliteStore(sqlite, options);
const limiter = createLimiter({ rules: { provider: rule } }, { store });
const paced = pacedFetch(limiter, { rules: ["provider"], wait: "2m" });

const statuses = {};
let started = 0;
async function sendInTurn() {
  while (started++ < calls) {
    const response = await paced(url);
    await response.arrayBuffer();
    statuses[response.status] = (statuses[response.status] ?? 0) + 1;
  }
}
await Promise.all(Array.from({ length: inFlight }, sendInTurn));
await limiter.close();
console.log(JSON.stringify(statuses));
