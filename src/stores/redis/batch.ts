import { periodEnd } from "../../algorithms/calendar.js";
import { CONCURRENCY_WAIT_MS } from "../../algorithms/concurrency.js";
import type { Claim, StoredRule, Verdict } from "../contract.js";

// The wire form that lua/start.lua describes.

export const Status = { done: 0, late: 1, repeated: 2 } as const;
/** A `part` is a take that starts no lockout. A `recheck` is one that charges nothing. */
export const Code = { take: 1, trial: 2, part: 3, recheck: 4, settle: 5, reset: 6, renew: 7 } as const;

/** A crashed instance's slots are free after this long. */
export const LEASE_MS = 12_000;
const NUMBERS_PER_VERDICT = 4;
/** How long past its deadline Redis remembers that a batch ran, if it has an operation that might be sent again. */
export const LONG_MEMORY_MS = 60_000;
const SHORT_MEMORY_MS = 1000;

/** A status, the server's time, then the verdicts. */
export type Reply = readonly unknown[];

export interface Operation {
  readonly code: (typeof Code)[keyof typeof Code];
  /** One claim, unless the operation is a kind of take. */
  readonly claims: readonly Claim[];
  /** The Redis key of each claim. */
  readonly keys: readonly string[];
  readonly extra: readonly (number | string)[] | undefined;
  /** Gets no verdicts if Redis did not answer. For an operation that is no take, `receipt` is its result. */
  readonly done: (verdicts?: RedisVerdict[]) => void;
}

/** Whether an operation is still worth sending after an outage. */
export function outlastsOutage({ code }: Operation): boolean {
  return code === Code.settle || code === Code.reset;
}

export function sameTerms(a: Claim, b: Claim): boolean {
  return (
    a.rule === b.rule && a.cost === b.cost && a.limit === b.limit && a.capacity === b.capacity && a.held === b.held
  );
}

function termsOf({ rule, cost, limit, capacity, held }: Claim, serverNow: number): object {
  const leased = rule.algorithm === "concurrency";
  const end = rule.algorithm === "calendar" ? periodEnd(rule, serverNow) : undefined;
  return {
    algorithm: rule.algorithm,
    window: leased ? LEASE_MS : rule.windowMs,
    slot: leased ? CONCURRENCY_WAIT_MS : rule.slotMs,
    lockout: rule.lockoutMs,
    cost,
    limit,
    capacity,
    ends: end && [end, periodEnd(rule, end)],
    plain: (cost > 0 && !held && !leased) || undefined,
    held: held || undefined,
    shadow: rule.shadow || undefined,
    counts_failures: rule.countsFailures || undefined,
  };
}

const lastTerms = new WeakMap<StoredRule, { claim: Claim; json: string }>();

/** A calendar's terms change with the time; any other rule's are mostly the same as last time. */
function termsJson(claim: Claim, serverNow: number): string {
  const last = lastTerms.get(claim.rule);
  if (last && sameTerms(last.claim, claim)) return last.json;
  const json = JSON.stringify(termsOf(claim, serverNow));
  if (claim.rule.algorithm !== "calendar") lastTerms.set(claim.rule, { claim: { ...claim, key: "" }, json });
  return json;
}

function isRepeatOf(a: Operation, b: Operation): boolean {
  if (a.code !== b.code || a.extra || a.claims.length !== b.claims.length) return false;
  for (let i = 0; i < a.claims.length; i++) if (!sameTerms(a.claims[i]!, b.claims[i]!)) return false;
  return true;
}

/** Appends the operations' keys to `keys`, and returns the script's other arguments. Equal terms, and a run of like operations, are sent once. */
export function encodeBatch(
  operations: readonly Operation[],
  keys: string[],
  serverNow: number,
  deadline: number,
): string[] {
  const distinct: Claim[] = [];
  const runs: string[] = [];
  for (let start = 0, end = 1; start < operations.length; start = end++) {
    const first = operations[start]!;
    while (end < operations.length && isRepeatOf(operations[end]!, first)) end++;
    const terms = first.claims.map(
      (claim) => distinct.findIndex((other) => sameTerms(claim, other)) + 1 || distinct.push(claim),
    );
    runs.push(
      `[${first.code},${end - start},[${terms.join()}]${first.extra ? `,${JSON.stringify(first.extra)}` : ""}]`,
    );
  }
  for (const operation of operations) for (const key of operation.keys) keys.push(key);
  const forgetAt = deadline + (operations.some(outlastsOutage) ? LONG_MEMORY_MS : SHORT_MEMORY_MS);
  return [
    String(deadline),
    String(forgetAt),
    `[[${distinct.map((claim) => termsJson(claim, serverNow)).join()}],[${runs.join()}]]`,
  ];
}

export interface RedisVerdict extends Verdict {
  /** A settle, on any instance, could lift this denial. */
  liftable?: boolean;
}

export function deliver(operations: readonly Operation[], reply: Reply): void {
  let at = 2;
  for (const { claims, done } of operations) {
    done(readVerdicts(reply, at, claims.length));
    at += NUMBERS_PER_VERDICT * claims.length;
  }
}

/** A client may be set up to give numbers as strings, hence `Number`. */
function readVerdicts(reply: Reply, start: number, count: number): RedisVerdict[] {
  const verdicts: RedisVerdict[] = [];
  for (let at = start; verdicts.length < count; at += NUMBERS_PER_VERDICT) {
    const wait = Number(reply[at]);
    const last = Number(reply[at + 3]);
    verdicts.push({
      retryAfterMs: wait < 0 ? Infinity : wait,
      remaining: Number(reply[at + 1]),
      resetMs: Number(reply[at + 2]),
      lockedForMs: wait === 0 ? 0 : Math.floor(last / 2),
      receipt: wait === 0 ? last : 0,
      at: Number(reply[1]),
      fallback: undefined,
      liftable: wait !== 0 && last % 2 === 1,
    });
  }
  return verdicts;
}
