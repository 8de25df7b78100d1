import { type Claim, isGranted, markUncharged } from "../contract.js";
import { Code, type RedisVerdict } from "./batch.js";
import type { Lane } from "./lane.js";
import type { Link } from "./link.js";

/**
 * Takes claims that may lie in different Cluster slots, which no one script can touch. The parts are
 * taken together, and given back unless all are granted: a race may deny briefly, but never admits too many.
 */
export async function takeAcrossLanes(
  link: Link,
  claims: readonly Claim[],
  digests: readonly string[],
  trial: boolean,
): Promise<RedisVerdict[] | undefined> {
  const parts = new Map<Lane, number[]>();
  for (const [i, digest] of digests.entries())
    parts.set(link.laneOf(digest), [...(parts.get(link.laneOf(digest)) ?? []), i]);
  if ([...parts.keys()].some((lane) => lane.state === "down")) return undefined;

  const verdicts = new Array<RedisVerdict | undefined>(claims.length).fill(undefined);
  await Promise.all(
    [...parts.values()].map(async (indexes) => {
      const taken = await new Promise<RedisVerdict[] | undefined>((resolve) => {
        link.take(
          indexes.map((i) => claims[i]!),
          indexes.map((i) => digests[i]!),
          trial,
          resolve,
        );
      });
      for (const [n, i] of indexes.entries()) verdicts[i] = taken?.[n];
    }),
  );

  const whole = verdicts.every((verdict) => verdict !== undefined) ? verdicts : undefined;
  if (whole && isGranted(claims, whole)) return whole;
  for (const [i, verdict] of verdicts.entries()) {
    if (!verdict?.receipt) continue;
    if (!trial) void link.call(Code.settle, claims[i]!, digests[i]!, [verdict.receipt, verdict.at, 0, "none"]);
    markUncharged(claims[i]!, verdict);
  }
  return whole;
}
