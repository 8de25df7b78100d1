// Decisions a second through Redis, and the server's CPU time for each.
import { onRedis, redisClient } from "./contenders.js";
import { expectAdmitted, finish, job, runnerOf, WINDOW_MS } from "./work.js";

const { contender, urls, keys, calls, inFlight, limit = calls / keys } = job;
const [url] = urls;
const servers = await Promise.all(urls.map((each) => redisClient(each)));
async function cpuSeconds() {
  const reports = await Promise.all(servers.map((server) => server.info("cpu")));
  return [...reports.join().matchAll(/used_cpu_(?:sys|user):([\d.]+)/g)].reduce(
    (sum, [, text]) => sum + Number(text),
    0,
  );
}
await Promise.all(servers.map((server) => server.flushall()));
const ask = await onRedis[contender]({ limit, windowMs: WINDOW_MS, url });

const run = runnerOf(ask, keys, inFlight);

await run(calls / 4, 11);
const [cpuBefore, start] = [await cpuSeconds(), performance.now()];
expectAdmitted(await run(calls, 10), keys * limit);
const perSecond = (calls * 1000) / (performance.now() - start);
const cpuMicroseconds = (((await cpuSeconds()) - cpuBefore) * 1e6) / calls;
expectAdmitted(await run(100, 10), 0);
finish({ perSecond, cpuMicroseconds });
