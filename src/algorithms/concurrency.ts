import type { Algorithm } from "./algorithm.js";
import { countUntil } from "./fixed-window.js";

/** Nobody knows when running work will end, so the advice is always this. */
export const CONCURRENCY_WAIT_MS = 1000;

/** A count that never lapses: only a refund frees a slot. */
export const concurrency: Algorithm = {
  ...countUntil(() => Infinity),
  waitFor: () => CONCURRENCY_WAIT_MS,
};
