import type { AlgorithmName, Period } from "../algorithms/algorithm.js";

/** A number and a unit, such as `500ms`, `10s`, `15 minutes` or `30d`. */
export type Duration = string;

export type AttributeName =
  | "ip"
  | "method"
  | "host"
  | "path"
  | "route"
  | `${"param" | "query" | "header" | "body" | "user" | "custom"}.${string}`;

export type AttributeValue = string | number | boolean;

/** A route such as `POST /a/:id`, a map of attributes that must all hold, or a list of which any may. */
export type MatcherConfig =
  | string
  | Readonly<Partial<Record<AttributeName, AttributeValue | readonly AttributeValue[]>>>
  | readonly MatcherConfig[];

export interface OverrideConfig {
  match: MatcherConfig;
  limit?: number | "unlimited";
  burst?: number;
  cost?: number;
  /** When the override ends, with its zone: `2027-01-15T00:00:00Z`. */
  until?: string | Date;
}

export type StatusConfig = number | `${2 | 3 | 4 | 5}xx`;

export interface RuleConfig {
  /** Default: every request. */
  match?: MatcherConfig;
  except?: MatcherConfig;
  /** The rule is only applied by name. */
  manual?: boolean;
  /** The attributes that share a budget. Default `ip`; `[]` is one budget for everyone. */
  key?: AttributeName | readonly AttributeName[];
  /** Default `sliding-window`. */
  algorithm?: AlgorithmName;
  /** A whole number; 0 denies everything. */
  limit: number;
  window?: Duration;
  /** For `sliding-window`. Default 10. */
  slots?: number;
  /** For `token-bucket`. Default: the limit in force. */
  burst?: number;
  /** For `calendar`. */
  period?: Period;
  /** For `calendar`. Default `UTC`. */
  timeZone?: string;
  /** For `concurrency`: how long a slot outlives a client that hung up, if the app never answers. Default `5m`. */
  abandonAfter?: Duration;
  /** Default 1. */
  cost?: number;
  /** Default `requests`. */
  count?: "requests" | "failures";
  /** Default `4xx`. */
  failureStatus?: StatusConfig | readonly StatusConfig[];
  /** A 2xx that is no failure empties the key's count. */
  clearOnSuccess?: boolean;
  lockout?: Duration;
  overrides?: readonly OverrideConfig[];
  /** `shadow` counts and reports what it would deny, and denies nothing. */
  mode?: "enforce" | "shadow";
  /** What happens while Redis is away. Default `local`. */
  onStoreError?: "local" | "allow" | "deny";
  /** Replaces the text in the 429 body. */
  message?: string;
}

export interface TopLevelConfig {
  /** Requests that no rule applies to. */
  exempt?: MatcherConfig;
  /** Addresses and ranges, the words `loopback`, `private` and `unix`, or a hop count. */
  trustedProxies?: number | string | readonly string[];
  /** The header in which a trusted proxy names the client. Default `X-Forwarded-For`. */
  clientIpHeader?: string;
  /** IPv6 addresses that share this many bits are one client. Default 56. */
  ipv6Prefix?: number;
  /** Fixes the language of the 429. Default: by `Accept-Language`. */
  language?: "zh" | "en";
  /** Default `standard`. */
  headers?: "standard" | "legacy" | "both" | "none";
}

export interface Config extends TopLevelConfig {
  rules: Readonly<Record<string, RuleConfig>>;
}
