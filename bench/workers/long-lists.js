// The middleware's own time for a request, from clients spread among the listed ones.
import { readFileSync } from "node:fs";
import { rateLimit } from "../../dist/node.mjs";
import { expectAdmitted, finish, job } from "./work.js";

const CALLS = 300_000;
const KEYS = 10_000;
const guard = rateLimit(JSON.parse(readFileSync(job.file, "utf8")), { user: (request) => request.user });
const response = { setHeader() {}, end() {} };

function run(count) {
  let admitted = 0;
  const next = () => admitted++;
  for (let call = 0; call < count; call++) {
    const i = (call % KEYS) * 7;
    // Odd addresses lie between the listed ones, so that every request is counted.
    const socket = { remoteAddress: `100.${64 + (i >> 15)}.${(i >> 7) & 255}.${(i & 127) * 2 + 1}` };
    guard({ method: "GET", url: "/", headers: {}, socket, user: { id: `customer-${i % job.size}` } }, response, next);
  }
  return admitted;
}

run(CALLS / 4);
const start = performance.now();
expectAdmitted(run(CALLS), CALLS);
finish({ microseconds: ((performance.now() - start) * 1000) / CALLS });
