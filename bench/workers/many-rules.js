// The middleware's own time for a request, with requests spread over all the rules' routes. No socket hides it.
import { rateLimit } from "../../dist/node.mjs";
import { addressOf, expectAdmitted, finish, job } from "./work.js";

const CALLS = 1e6;
/** Route and client pairs. As many with few rules as with many, so that only the number of rules differs. */
const KEYS = 10_000;
const rule = (i) => [`rule ${i}`, { match: `GET /api/things${i}/:id`, limit: CALLS / KEYS, window: "1h" }];
const guard = rateLimit({ rules: Object.fromEntries(Array.from({ length: job.rules }, (_, i) => rule(i))) });
const response = { setHeader() {}, end() {} };

function run(count, network) {
  let admitted = 0;
  const next = () => admitted++;
  for (let call = 0; call < count; call++) {
    const key = call % KEYS;
    const socket = { remoteAddress: addressOf(key, network) };
    guard({ method: "GET", url: `/api/things${key % job.rules}/7`, headers: {}, socket }, response, next);
  }
  return admitted;
}

run(CALLS / 4, 11);
const start = performance.now();
expectAdmitted(run(CALLS, 10), CALLS);
const microseconds = ((performance.now() - start) * 1000) / CALLS;
expectAdmitted(run(100, 10), 0);
finish({ microseconds });
