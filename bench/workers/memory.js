// Decisions a second, and bytes a key. Every key is asked exactly its limit, then a sample once more.
import { inMemory } from "./contenders.js";
import { addressOf, expectAdmitted, finish, job, keyAt, WINDOW_MS } from "./work.js";

const { contender, keys, passes } = job;
const used = () => (
  globalThis.gc(),
  globalThis.gc(),
  process.memoryUsage().heapUsed + process.memoryUsage().arrayBuffers
);

async function run(ask, from, to) {
  let admitted = 0;
  for (let call = from; call < to; call++) {
    const allowed = ask(addressOf(keyAt(call, keys)));
    if (allowed === true || (allowed !== false && (await allowed))) admitted++;
  }
  return admitted;
}

// So long a window that a bucket refills nothing during the run, yet short enough for a timer.
const ask = await inMemory[contender]({ limit: passes, windowMs: 500 * WINDOW_MS, keys });
const before = used();
const start = performance.now();
expectAdmitted(await run(ask, 0, keys * passes), keys * passes);
const perSecond = (keys * passes * 1000) / (performance.now() - start);
const bytes = (used() - before) / keys;
expectAdmitted(await run(ask, 0, 1000), 0);
finish({ perSecond, bytes });
