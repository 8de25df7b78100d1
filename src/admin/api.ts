// The JSON API, as the console and the command line see it. docs/admin.md describes it.

import type { StoreReason } from "../limiter/store-reason.js";

/** Which budgets to look at. */
export interface Query {
  /** A value of any attribute. */
  search?: string;
  /** Attributes and their values. */
  pairs?: Record<string, string>;
  /** The `id` of a budget: it, and its client's budgets under other rules. */
  client?: string;
}

export interface ResetRequest extends Query {
  /** The `id` of one of the budgets that the query finds. */
  only?: string;
}

/** One key under one rule. */
export interface Budget {
  id: string;
  rule: string;
  /** Masked. A value that only another instance knows is `null`. */
  key: Record<string, string | null>;
  lockedForMs: number;
  /** On this instance. */
  denials: number;
  lastDeniedAgoMs: number | null;
  /** `null` during a lockout, or if the store is away. `of` is `null` if the limit is unlimited, or depends on something that is not known. */
  usage: { used: number; of: number | null; resetMs: number } | null;
}

export interface Findings {
  budgets: Budget[];
  /** There may be more than are listed. */
  truncated: boolean;
  degraded: boolean;
}

export interface RuleStatus {
  name: string;
  match: string | null;
  manual: boolean;
  key: string[];
  algorithm: string;
  limit: number;
  /** A duration, or a calendar's period. */
  per: string | null;
  countsFailures: boolean;
  countsSuccesses: boolean;
  lockout: string | null;
  wait: string | null;
  overrides: number;
  shadow: boolean;
  /** Oldest first, one number for each `stepMs` up to now. Empty if there was no traffic. */
  allowed: number[];
  denied: number[];
}

export interface Status {
  now: number;
  stepMs: number;
  store: {
    name: string;
    reason: StoreReason;
    shared: boolean;
    error: string | null;
    /** What may make limiting inexact though the store serves. */
    troubles: { topic: string; message: string }[];
  };
  reloadError: string | null;
  rules: RuleStatus[];
}
