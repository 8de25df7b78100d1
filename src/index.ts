export { type ErrorCode, TidegateError } from "./errors.js";
export { createLimiter } from "./limiter/create-limiter.js";
export type { Decision, RuleFigures } from "./limiter/decision.js";
export type { DenialEvent, LimiterEvents, LockoutEvent, ReloadEvent } from "./limiter/events.js";
export type { Ask, AskOptions, Key, Limiter, LimiterOptions, Outcome, Reservation } from "./limiter/limiter.js";
export type { AttributeName, Config, MatcherConfig, OverrideConfig, RuleConfig } from "./rules/config.js";
export { type Problem, RulesError } from "./rules/problems.js";
export type {
  Claim,
  Clock,
  FoundLockout,
  LockedKey,
  LockoutIndex,
  Settlement,
  Store,
  StoredRule,
  StoreHost,
  Verdict,
} from "./stores/contract.js";
export { memoryStore, type MemoryStoreOptions } from "./stores/memory/store.js";
