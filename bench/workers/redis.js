// Decisions a second through Redis, and the server's CPU time for each.
import { onRedis, redisClient } from "./contenders.js";
import { expectAdmitted, finish, job, runnerOf, WINDOW_MS } from "./work.js";

const { contender, url, keys, calls, inFlight, limit = calls / keys } = job;
const admin = await redisClient(url);
const cpuSeconds = async () =>
  [...(await admin.info("cpu")).matchAll(/used_cpu_(?:sys|user):([\d.]+)/g)].reduce(
    (sum, [, text]) => sum + Number(text),
    0,
  );
await admin.flushall();
const ask = await onRedis[contender]({ limit, windowMs: WINDOW_MS, url });

const run = runnerOf(ask, keys, inFlight);

await run(calls / 4, 11);
const [cpuBefore, start] = [await cpuSeconds(), performance.now()];
expectAdmitted(await run(calls, 10), keys * limit);
const perSecond = (calls * 1000) / (performance.now() - start);
const cpuMicroseconds = (((await cpuSeconds()) - cpuBefore) * 1e6) / calls;
expectAdmitted(await run(100, 10), 0);
finish({ perSecond, cpuMicroseconds });
