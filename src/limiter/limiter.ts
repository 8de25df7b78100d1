import type { AttributeName, AttributeValue, Config } from "../rules/config.js";
import type { Store } from "../stores/contract.js";
import type { Decision } from "./decision.js";
import type { LimiterEvents, Listener, ReloadEvent } from "./events.js";

export type KeyPart = string | number | bigint;

/** One value for each attribute of the rule's key, read as it would be over HTTP. */
export type Key = KeyPart | readonly KeyPart[];

export interface AskOptions {
  /** A whole number from 0. Default: the rule's cost. */
  cost?: number | undefined;
  /** What the rule's overrides may match, beside the key itself. */
  attributes?: Readonly<Partial<Record<AttributeName, AttributeValue | readonly AttributeValue[] | undefined>>>;
}

export interface Ask extends AskOptions {
  rule: string;
  /** Not needed for a rule with `key: []`. */
  key?: Key;
}

/** How reserved work ended, for rules with `count: failures` or `clearOnSuccess`. */
export type Outcome = "success" | "failure" | "error";

export interface Reservation extends Decision {
  /**
   * Ends the reservation and frees its slots. Takes the true cost (0 refunds; more than was reserved
   * is charged in full; the default is what was reserved), or an outcome. Does nothing if denied or settled.
   */
  settle(result?: number | Outcome): Promise<void>;
}

export interface LimiterOptions {
  /** Default: `memoryStore()`. */
  store?: Store | undefined;
  /** Epoch milliseconds. Redis keeps its own time. */
  clock?: (() => number) | undefined;
  /** Receives warnings. Default: `console.warn`. */
  log?: ((message: string) => void) | undefined;
}

export interface Limiter {
  /** Spends from a key's budget if the cost fits. A denial is a value; only misuse rejects. */
  consume(rule: string, key?: Key, options?: AskOptions): Promise<Decision>;
  /** Spends from all of the budgets, or none. */
  consume(asks: readonly Ask[]): Promise<Decision>;

  /** `consume` without a promise, for the memory store. */
  consumeSync(rule: string, key?: Key, options?: AskOptions): Decision;
  consumeSync(asks: readonly Ask[]): Decision;

  /** `consume`, for work whose true cost or outcome is known afterwards. */
  reserve(rule: string, key?: Key, options?: AskOptions): Promise<Reservation>;
  reserve(asks: readonly Ask[]): Promise<Reservation>;

  /** What `consume` would decide, spending nothing. */
  peek(rule: string, key?: Key, options?: AskOptions): Promise<Decision>;
  peek(asks: readonly Ask[]): Promise<Decision>;

  /** Forgets a key's usage and lockout. Resolves to whether it had any. */
  reset(rule: string, key?: Key): Promise<boolean>;

  /** Replaces the rules, whole or not at all. Counts survive. */
  update(config: Config): ReloadEvent;

  /** Returns a function that removes the listener. */
  on<Name extends keyof LimiterEvents>(name: Name, listener: Listener<Name>): () => void;

  close(): Promise<void>;
}
