import type { Attribute } from "../rules/attribute.js";
import { RuleIndex } from "../rules/rule-index.js";
import type { Rule, RuleSet } from "../rules/rule.js";

function headerNameOf({ source, field }: Attribute): string | undefined {
  return source === "header" ? field : source === "host" ? "host" : undefined;
}

/** The headers to take from each line. */
export function headersNeeded({ rules, exempt, clientIpHeader }: RuleSet): string[] {
  const attributes = [...rules.flatMap((rule) => rule.attributes), ...(exempt?.attributes ?? [])];
  return [
    ...new Set([
      clientIpHeader ?? "x-forwarded-for",
      "x-forwarded-for",
      ...attributes.flatMap((attribute) => headerNameOf(attribute) ?? []),
    ]),
  ];
}

function firstLacking(attributes: readonly Attribute[], absentHeaders: readonly string[]): Attribute | undefined {
  return attributes.find(
    (attribute) =>
      ["body", "user", "custom"].includes(attribute.source) || absentHeaders.includes(headerNameOf(attribute) ?? ""),
  );
}

function whyNotSimulated(rule: Rule, absentHeaders: readonly string[]): string | undefined {
  if (rule.manual) return "It is only applied by name.";
  if (rule.algorithm === "concurrency") return "A log does not say which requests ran at once.";
  const lacking = firstLacking(rule.attributes, absentHeaders);
  return lacking && `The logs have no ${lacking.name}.`;
}

/** Splits off the rules that these logs cannot feed. */
export function feedable(
  all: RuleSet,
  absentHeaders: readonly string[],
): { ruleSet: RuleSet; notSimulated: Record<string, string>; notes: string[] } {
  const reasons = all.rules.map((rule) => [rule.name, whyNotSimulated(rule, absentHeaders)] as const);
  const rules = all.rules.filter((_, i) => reasons[i]![1] === undefined);
  const notes: string[] = [];
  const unknown = firstLacking(all.exempt?.attributes ?? [], absentHeaders);
  if (unknown) notes.push(`The logs have no ${unknown.name}, so requests that it would exempt are counted.`);
  return {
    ruleSet: { ...all, rules, index: new RuleIndex(rules) },
    notSimulated: Object.fromEntries(reasons.filter((entry): entry is [string, string] => entry[1] !== undefined)),
    notes,
  };
}
