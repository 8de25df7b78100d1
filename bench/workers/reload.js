// The longest that requests wait while a rules file is reloaded.
import { appendFileSync } from "node:fs";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { limiterFromFile } from "../../dist/file.mjs";
import { memoryStore } from "../../dist/index.mjs";

const file = process.argv[2];
const limiter = await limiterFromFile(file, { store: memoryStore() });
let isReloaded = false;
limiter.on("reload", () => (isReloaded = true));
limiter.on("reloadError", () => process.exit(1));
const delay = monitorEventLoopDelay();
delay.enable();
appendFileSync(file, "\n");
do await sleep(50);
while (!isReloaded);
await sleep(50);
await limiter.close();
console.log(JSON.stringify({ stallMs: delay.max / 1e6 }));
