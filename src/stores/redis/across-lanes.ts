import { type Claim, isGranted, markUncharged, type Verdict } from "../contract.js";
import { Code, type Operation, type RedisVerdict } from "./batch.js";
import type { Lane } from "./lane.js";
import type { Link } from "./link.js";

/** The advice for a denial that only a race caused. */
const RACE_WAIT_MS = 1000;

interface Entry {
  readonly claim: Claim;
  readonly digest: string;
  verdict: Verdict | undefined;
}

/** Sends each lane its share, and fills in the verdicts that come back. */
async function sendParts(link: Link, code: Operation["code"], entries: readonly Entry[]): Promise<void> {
  const parts = new Map<Lane, Entry[]>();
  for (const entry of entries) {
    const lane = link.laneOf(entry.digest);
    const part = parts.get(lane);
    if (part) part.push(entry);
    else parts.set(lane, [entry]);
  }
  await Promise.all(
    [...parts.values()].map(async (part) => {
      const verdicts = await new Promise<RedisVerdict[] | undefined>((resolve) => {
        link.send(
          code,
          part.map(({ claim }) => claim),
          part.map(({ digest }) => digest),
          resolve,
        );
      });
      for (const [i, entry] of part.entries()) entry.verdict = verdicts?.[i] ?? entry.verdict;
    }),
  );
}

const denies = ({ claim, verdict }: Entry): boolean => verdict !== undefined && !isGranted([claim], [verdict]);

/**
 * Takes claims that lie in different Cluster slots, which no one script can touch. The parts are taken
 * together, and given back unless all are granted: a race may deny briefly, but never admits too many.
 */
export async function takeAcrossLanes(
  link: Link,
  claims: readonly Claim[],
  digests: readonly string[],
  trial: boolean,
  fallBack: (claims: readonly Claim[], trial: boolean) => Verdict[],
): Promise<Verdict[]> {
  const entries = claims.map((claim, i): Entry => ({ claim, digest: digests[i]!, verdict: undefined }));
  await sendParts(link, trial ? Code.trial : Code.part, entries);
  const unfit = entries.filter(({ verdict }) => verdict && verdict.retryAfterMs > 0);

  const unanswered = entries.filter(({ verdict }) => !verdict);
  if (unanswered.length > 0) {
    const local = fallBack(
      unanswered.map(({ claim }) => claim),
      trial || entries.some(denies),
    );
    for (const [i, entry] of unanswered.entries()) entry.verdict = local[i];
  }

  const denied = entries.some(denies);
  for (const { claim, digest, verdict } of denied ? entries : []) {
    if (!trial && verdict!.receipt > 0 && !verdict!.fallback)
      void link.call(Code.settle, claim, digest, [verdict!.receipt, verdict!.at, 0, "none"]);
    markUncharged(claim, verdict!);
  }

  if (!trial && unfit.length > 0) {
    // What filled the budget may have been given back since. Only a denial that stands may lock, or advise a long wait.
    await sendParts(link, Code.recheck, unfit);
    for (const { verdict } of unfit) {
      if (verdict!.retryAfterMs === 0) Object.assign(verdict!, { retryAfterMs: RACE_WAIT_MS, liftable: true });
    }
  }
  return entries.map(({ verdict }) => verdict!);
}
