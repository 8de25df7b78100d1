import type { Algorithm, AlgorithmName } from "./algorithm.js";
import { calendar } from "./calendar.js";
import { concurrency } from "./concurrency.js";
import { fixedWindow } from "./fixed-window.js";
import { slidingWindow } from "./sliding-window.js";
import { tokenBucket } from "./token-bucket.js";

export const algorithms: Readonly<Record<AlgorithmName, Algorithm>> = {
  "fixed-window": fixedWindow,
  "sliding-window": slidingWindow,
  "token-bucket": tokenBucket,
  calendar,
  concurrency,
};
