// A virtual machine's host can take its processors away for a while, which would pass for a slow contender.
import { existsSync, readFileSync } from "node:fs";

const MAX_STOLEN_SHARE = 0.1;
let repeatsLeft = 40;

/** Only Linux tells. Its eighth figure is the time that was stolen. */
function ticks() {
  if (!existsSync("/proc/stat")) return { stolen: 0, all: performance.now() };
  const figures = readFileSync("/proc/stat", "utf8").split(/\s+/, 9).slice(1).map(Number);
  return { stolen: figures[7], all: figures.reduce((sum, figure) => sum + figure) };
}

/** Gives a function that tells what share of the machine's time was stolen since now. */
export function watchStolenTime() {
  const before = ticks();
  return () => (ticks().stolen - before.stolen) / (ticks().all - before.all);
}

/** Repeats a run that the host disturbed, whatever its result was. */
export async function undisturbed(run) {
  for (;;) {
    const stolenShare = watchStolenTime();
    const result = await run();
    if (stolenShare() <= MAX_STOLEN_SHARE || repeatsLeft-- <= 0) return result;
  }
}
