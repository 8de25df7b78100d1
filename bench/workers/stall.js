// The longest that the event loop stands still while a million keys arrive, 200 a turn, and then expire.
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { inMemory } from "./contenders.js";
import { addressOf, expectAdmitted, finish, job } from "./work.js";

const KEYS = 1e6;
const ask = await inMemory[job.contender]({ limit: 1, windowMs: 4000, keys: KEYS });
// Long enough for every contender's own sweep to have run.
const end = sleep(11_500);
const delay = monitorEventLoopDelay({ resolution: 1 });
await sleep(200);
delay.enable();
let admitted = 0;
for (let n = 0; n < KEYS; n++) {
  const allowed = ask(addressOf(n));
  if (allowed === true || (await allowed)) admitted++;
  if (n % 200 === 0) await nextTurn();
}
await Promise.all([end, sleep(5000)]);
expectAdmitted(admitted, KEYS);
const stallMs = delay.max / 1e6;
// The last key to arrive has expired.
expectAdmitted(Number(await ask(addressOf(KEYS - 1))), 1);
finish({ stallMs });
