import type { Algorithm, AlgorithmName } from "./algorithm.js";
import { calendar } from "./calendar.js";
import { fixedWindow } from "./fixed-window.js";
import { slidingWindow } from "./sliding-window.js";
import { tokenBucket } from "./token-bucket.js";

/** Concurrency has no usage that lapses. It is counted in ../leases.ts. */
const ALGORITHMS: Readonly<Partial<Record<AlgorithmName, Algorithm>>> = {
  "fixed-window": fixedWindow,
  "sliding-window": slidingWindow,
  "token-bucket": tokenBucket,
  calendar,
};

/** For any rule but a concurrency one. */
export function algorithmOf(rule: { readonly algorithm: AlgorithmName }): Algorithm {
  return ALGORITHMS[rule.algorithm]!;
}
