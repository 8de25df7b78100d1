// Four processes send 1,000 calls to nginx's limit_req. The tests and the benchmark share these settings.
import { readFileSync } from "node:fs";

export const PROCESSES = 4;
export const NGINX_RATE = 200;
export const BURST = 10;
const IN_FLIGHT = 8;
/** However late a process runs, no more calls than these can have had their turn and then arrive together. */
export const NGINX_BURST = BURST + PROCESSES * IN_FLIGHT;

/** `empty_gif` and not `return`, which would answer before the limit is checked. */
export const limitedSite = (port, log) => `
  limit_req_zone $server_port zone=api:1m rate=${NGINX_RATE}r/s;
  log_format arrivals "$msec $status";
  server {
    listen 127.0.0.1:${port};
    access_log ${log} arrivals;
    location / { limit_req zone=api burst=${NGINX_BURST} nodelay; limit_req_status 429; limit_req_log_level info; empty_gif; }
  }`;

/** For workers/paced.js. `store` is `{ redis: url }` or `{ sqlite: path }`. */
export const jobFor = (port, store, perSecond) => ({
  ...store,
  url: `http://127.0.0.1:${port}/`,
  rule: { algorithm: "token-bucket", limit: perSecond, window: "1s", burst: BURST },
  calls: 1000 / PROCESSES,
  inFlight: IN_FLIGHT,
});

export function arrivalsIn(log) {
  const lines = readFileSync(log, "utf8").trim().split("\n");
  return lines.map((line) => line.split(" ").map(Number)).map(([seconds, status]) => ({ seconds, status }));
}
