import type { AlgorithmName, Timing } from "../algorithms/algorithm.js";
import type { Eventually } from "../runtime.js";

/** Whole epoch milliseconds. Neither reading ever runs backwards. */
export interface Clock {
  /** Monotonic time, for windows and lockouts. */
  now(): number;
  /** Wall time, for calendars and end dates. */
  wall(): number;
}

/** What a store needs to know of a rule. */
export interface StoredRule extends Timing {
  readonly name: string;
  /** Equal for two rules exactly when they share their state. */
  readonly id: string;
  readonly algorithm: AlgorithmName;
  /** The claim is advisory: it denies nothing, and is charged only if it fits and the rest are granted. */
  readonly shadow: boolean;
  /** 0 for no lockout. */
  readonly lockoutMs: number;
  /** The lockout starts on settled failures, not on a denial. */
  readonly countsFailures: boolean;
  readonly onStoreError: "local" | "allow" | "deny";
}

/** A request for part of one key's budget. No list of claims names a rule and key twice. */
export interface Claim {
  readonly rule: StoredRule;
  readonly key: string;
  readonly cost: number;
  readonly limit: number;
  /** The most that can be in use at once: a bucket's burst, otherwise the limit. */
  readonly capacity: number;
  /** A settle will follow. */
  readonly held: boolean;
}

/** A store's answer to one claim. */
export interface Verdict {
  /** 0 if this claim fits, whether or not the others do; `Infinity` if it never can. */
  retryAfterMs: number;
  remaining: number;
  resetMs: number;
  /** The length of the lockout that this call started, or 0. */
  lockedForMs: number;
  /** Names the window or lease that was charged; 0 if nothing was. */
  receipt: number;
  /** The store's time at the decision. */
  at: number;
  /** Set when the shared store was away: the `onStoreError` mode that answered in its place. */
  fallback: StoredRule["onStoreError"] | undefined;
}

/** The end of a granted claim. Each is settled at most once. */
export interface Settlement {
  readonly claim: Claim;
  /** The very object that `take` returned. */
  readonly verdict: Verdict;
  /** What stays charged. More than was claimed is charged in full. A concurrency slot is freed whatever this is. */
  readonly cost: number;
  /** `fail` counts the cost toward a lockout; `clear` empties the key's count. */
  readonly effect: "none" | "fail" | "clear";
}

export interface StoreEvents {
  /** A live key made room for a new one. `spent` means that a spent or locked-out client was freed. */
  eviction: { rule: string; spent: boolean };
  storeDown: { error: Error };
  storeUp: { downForMs: number };
}

/** A limiter, as its store sees it. */
export interface StoreHost {
  readonly rules: () => readonly StoredRule[];
  readonly clock: Clock;
  emit<Name extends keyof StoreEvents>(name: Name, event: StoreEvents[Name]): void;
}

/** A longer key is limited like any other, but is left out of the records that keep a key's text. */
export const MAX_KEPT_KEY_LENGTH = 1024;
export const MAX_INDEXED_LOCKOUTS = 10_000;

/** A rule's id, a key and the key's parts, each as the store's `fingerprint` of it. */
export interface LockedKey {
  readonly ruleId: string;
  readonly key: string;
  readonly parts: readonly string[];
}

export interface FoundLockout extends LockedKey {
  readonly remainingMs: number;
}

/** A bounded record by which support finds a lockout from one part of its key. It decides nothing. */
export interface LockoutIndex {
  add(locked: LockedKey, durationMs: number, clock: Clock): Eventually<void>;
  remove(locked: LockedKey): Eventually<void>;
  /** Running lockouts, the latest first: all, or at least those that have any of these parts. */
  find(anyOf: readonly string[] | undefined, max: number, clock: Clock): Eventually<FoundLockout[]>;
}

export interface Store {
  /** True if `take` never returns a promise. */
  readonly synchronous: boolean;
  /** Called when a limiter starts, and again whenever its rules change. */
  attach(host: StoreHost): void;
  /** Called when a limiter closes. The last one to go releases what the store holds. */
  detach(host: StoreHost): Eventually<void>;
  /** Grants all claims or none, atomically. A trial gives the same verdicts and changes nothing. */
  take(claims: readonly Claim[], clock: Clock, trial: boolean): Eventually<Verdict[]>;
  /** Resolves to the length of the lockout that this started, or 0. */
  settle(settlement: Settlement, clock: Clock): Eventually<number>;
  /** Forgets a key's usage and lockout, and says whether it had any. */
  reset(rule: StoredRule, key: string, clock: Clock): Eventually<boolean>;
  /** The form in which the store keeps a text. */
  fingerprint(text: string): string;
  /** `reset`, for a key of which only the fingerprint is known. */
  resetFingerprint(rule: StoredRule, fingerprint: string, clock: Clock): Eventually<boolean>;
  /** A trial of one claim whose `key` is a fingerprint. Gives nothing if the store is away. */
  peekFingerprint(claim: Claim, clock: Clock): Eventually<Verdict | undefined>;
  readonly lockouts: LockoutIndex;
  /** How many of a rule's keys are in this process's memory. */
  keysHeld(rule: StoredRule): number;
}

export function blankVerdict(): Verdict {
  return { retryAfterMs: 0, remaining: 0, resetMs: 0, lockedForMs: 0, receipt: 0, at: 0, fallback: undefined };
}

/** Whether the verdicts of one `take` let the request pass. */
export function isGranted(claims: readonly Claim[], verdicts: readonly Verdict[]): boolean {
  for (let i = 0; i < claims.length; i++) {
    if (verdicts[i]!.retryAfterMs > 0 && !claims[i]!.rule.shadow) return false;
  }
  return true;
}

/** Makes a verdict's figures those of a claim that was given back. */
export function markUncharged(claim: Claim, verdict: Verdict): void {
  if (verdict.receipt === 0) return;
  verdict.receipt = 0;
  verdict.remaining += claim.cost;
  if (verdict.remaining >= claim.capacity) verdict.resetMs = 0;
}
