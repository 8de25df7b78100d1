import type { Algorithm, AlgorithmName } from "./algorithm.js";
import { calendar } from "./calendar.js";
import { fixedWindow } from "./fixed-window.js";
import { slidingWindow } from "./sliding-window.js";
import { tokenBucket } from "./token-bucket.js";

/** For any rule but a concurrency one, which has no usage that lapses, and is counted in ../leases.ts. */
export function algorithmOf({ algorithm }: { readonly algorithm: AlgorithmName }): Algorithm {
  if (algorithm === "sliding-window") return slidingWindow;
  if (algorithm === "fixed-window") return fixedWindow;
  return algorithm === "token-bucket" ? tokenBucket : calendar;
}
