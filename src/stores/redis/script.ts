import { hash } from "node:crypto";
import algorithms from "./lua/algorithms.lua?text";
import batch from "./lua/batch.lua?text";
import budget from "./lua/budget.lua?text";
import lockouts from "./lua/lockouts.lua?text";
import operations from "./lua/operations.lua?text";
import start from "./lua/start.lua?text";

export interface Script {
  readonly source: string;
  readonly sha: string;
}

export function script(...parts: string[]): Script {
  const source = parts.join("\n");
  return { source, sha: hash("sha1", source) };
}

export const BATCH_SCRIPT = script(
  start,
  algorithms,
  "local function build_operations()",
  budget,
  operations,
  "end",
  batch,
);
export const LOCKOUTS_SCRIPT = script(lockouts);
