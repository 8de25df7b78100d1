import { hash } from "node:crypto";
import algorithms from "./lua/algorithms.lua?text";
import batch from "./lua/batch.lua?text";
import board from "./lua/board.lua?text";
import clear from "./lua/clear.lua?text";
import evictions from "./lua/evictions.lua?text";
import late from "./lua/late.lua?text";
import leases from "./lua/leases.lua?text";
import settle from "./lua/settle.lua?text";
import spellings from "./lua/spellings.lua?text";
import start from "./lua/start.lua?text";
import state from "./lua/state.lua?text";
import take from "./lua/take.lua?text";

export type Reply = readonly unknown[];

export interface Script {
  readonly source: string;
  readonly sha: string;
}

function script(...parts: string[]): Script {
  const source = parts.join("\n");
  return { source, sha: hash("sha1", source) };
}

export const BATCH_SCRIPT = script(start, algorithms, leases, state, spellings, take, settle, late, batch);
export const BOARD_SCRIPT = script(board);
export const CLEAR_SCRIPT = script(clear);
export const EVICTIONS_SCRIPT = script(evictions);
