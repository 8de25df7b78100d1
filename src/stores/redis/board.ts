import { type Board, type BoardEntry, MAX_BOARD_ENTRIES } from "../contract.js";
import type { Reply } from "./script.js";

/** Runs lua/board.lua on a topic's key. */
type RunScript = (topic: string, ...args: string[]) => Promise<Reply>;

export function redisBoard(run: RunScript): Board {
  return {
    async post(topic, { text, expiresInMs }): Promise<void> {
      await run(topic, "post", text, String(expiresInMs), String(MAX_BOARD_ENTRIES));
    },
    async remove(topic, text): Promise<void> {
      await run(topic, "remove", text);
    },
    async list(topic, most): Promise<BoardEntry[]> {
      const reply = await run(topic, "list", String(most));
      return Array.from({ length: reply.length / 2 }, (_, i) => ({
        text: String(reply[2 * i]),
        expiresInMs: Number(reply[2 * i + 1]),
      }));
    },
  };
}
