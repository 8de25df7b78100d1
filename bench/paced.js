// The share of a rule's rate that pacedFetch uses, by nginx's own log: node bench/paced.js [ROUNDS]
import { installPrograms, pathOf } from "../scripts/programs.js";
import { freePort, scratchFile, start, startRedis, worker } from "./harness.js";
import { arrivalsIn, BURST, jobFor, limitedSite, NGINX_BURST, NGINX_RATE, PROCESSES } from "./paced-trial.js";

const RULE_RATE = 190;

async function startNginx(port, log) {
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((name) => `${name}_temp_path ${name};`);
  const config = `daemon off; master_process off; pid pid; error_log stderr notice; events {}
    http { ${temporary.join(" ")} ${limitedSite(port, log)} }`;
  return start(pathOf("nginx"), ["-e", "stderr", "-p", ".", "-c", scratchFile("nginx.conf", config)], /OS: /);
}

async function measure(store) {
  const [port, log] = [await freePort(), scratchFile("arrivals.log")];
  const nginx = await startNginx(port, log);
  await Promise.all(Array.from({ length: PROCESSES }, () => worker("paced", jobFor(port, store, RULE_RATE))));
  await nginx.stop();
  const arrivals = arrivalsIn(log);
  const served = arrivals.filter(({ status }) => status === 200).length;
  const seconds = arrivals.at(-1).seconds - arrivals[0].seconds;
  // The rule allows its burst at once, and its rate from then on.
  const share = served / (BURST + RULE_RATE * seconds);
  return {
    served,
    refused: arrivals.length - served,
    seconds: seconds.toFixed(2),
    share: `${(100 * share).toFixed(1)}%`,
  };
}

const advice = installPrograms(["nginx", "redis-server"]);
if (advice) throw new Error(advice);
const redis = await startRedis();
const rows = [];
for (let round = 0; round < Number(process.argv[2] ?? 3); round++) {
  rows.push({ store: "Redis", ...(await measure({ redis: redis.url })) });
  rows.push({ store: "SQLite", ...(await measure({ sqlite: scratchFile(`counts-${round}.db`) })) });
}
await redis.stop();
console.log(
  `Rule: ${RULE_RATE} a second, burst ${BURST}. nginx: ${NGINX_RATE} a second, burst ${NGINX_BURST}, nodelay.`,
);
console.table(rows);
