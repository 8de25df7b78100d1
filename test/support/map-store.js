import { setTimeout as sleep } from "node:timers/promises";
import { transactionalStore } from "../../src/stores.ts";

let seed = Number(process.env.SEED ?? 20270101);
export const randomDelay = () => sleep((seed = (seed * 48271) % 2147483647) % 4);

/** A database over a plain Map, with a random delay before it reads, before it writes and before it answers. */
export function mapDatabase(rows = new Map()) {
  let turn = Promise.resolve();
  async function transact(keys, step) {
    await randomDelay();
    const values = new Map(keys.filter((key) => rows.has(key)).map((key) => [key, rows.get(key)]));
    await randomDelay();
    for (const { key, value } of step(values)) rows.set(key, value);
  }
  return { transact: (keys, step) => (turn = turn.catch(() => {}).then(() => transact(keys, step))).then(randomDelay) };
}

export const mapStore = (options) => transactionalStore(mapDatabase(), { timeout: 5000, ...options });
