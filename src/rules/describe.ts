import { formatDuration } from "./duration.js";
import type { Clause, Matcher } from "./matcher.js";
import type { Rule } from "./rule.js";

/** A limit in words, such as "100 per 1m". */
export function describeLimit(rule: Rule, limit = rule.limit, burst = rule.burst): string {
  if (limit === Infinity) return "unlimited";
  if (rule.algorithm === "concurrency") return `${limit} at once`;
  const amount = rule.countsFailures ? `${limit} failures` : String(limit);
  if (rule.algorithm === "calendar") return `${amount} per ${rule.period} in ${rule.timeZone}`;
  return `${amount} per ${formatDuration(rule.windowMs)}${rule.algorithm === "token-bucket" ? `, burst ${burst ?? limit}` : ""}`;
}

export function summarise(rule: Rule): string {
  const key = rule.key.length > 0 ? `for each ${rule.key.map(({ name }) => name).join(" + ")}` : "for everyone";
  const extras = [
    rule.algorithm,
    rule.lockoutMs > 0 && `lockout ${formatDuration(rule.lockoutMs)}`,
    rule.shadow && "shadow",
  ];
  return `${describeLimit(rule)} ${key} (${extras.filter(Boolean).join(", ")})`;
}

/** Names the attributes that a clause tests, and not their values, which may be secrets. */
export function describeClause({ methods, route, ranges, conditions }: Clause): string {
  const shownMethods = methods?.filter((method) => method !== "HEAD" || !methods.includes("GET"));
  const where = [shownMethods?.join("|"), route?.text].filter(Boolean).join(" ");
  const tested = [...(ranges ? ["ip"] : []), ...conditions.map(({ attribute }) => attribute.name)];
  return [where, ...tested.map((name) => `a listed ${name}`)].filter(Boolean).join(" and ");
}

export function describeMatcher(matcher: Matcher): string {
  return matcher.clauses.map(describeClause).join(", or ");
}
