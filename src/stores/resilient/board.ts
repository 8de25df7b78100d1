import type { Eventually } from "../../runtime.js";
import type { Board } from "../contract.js";
import type { Breaker } from "./breaker.js";
import { failureWithin } from "./deadline.js";

type WithBreaker = <Result>(call: (breaker: Breaker) => Promise<Result>) => Promise<Result>;

/**
 * A board that is empty, and takes nothing, while its store is away. Its own failures are passed on and are no outage,
 * since limiting works without a board.
 */
export function guardedBoard(board: Board, timeoutMs: number, withBreaker: WithBreaker): Board {
  const guarded = <Result>(work: () => Eventually<Result>): Promise<Result | undefined> =>
    withBreaker(async (breaker) => {
      let result: Result | undefined;
      const failure = breaker.isDown
        ? undefined
        : await failureWithin(timeoutMs, async () => void (result = await work()));
      if (failure) await breaker.verify();
      if (failure && !breaker.isDown) throw failure;
      return result;
    });
  return {
    post: (topic, entry, time) => guarded(() => board.post(topic, entry, time)),
    remove: (topic, text, time) => guarded(() => board.remove(topic, text, time)),
    list: async (topic, most, time) => (await guarded(() => board.list(topic, most, time))) ?? [],
  };
}
