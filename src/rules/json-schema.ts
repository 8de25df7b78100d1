import * as z from "zod";
import { ALGORITHM_NAMES, type AlgorithmName } from "../algorithms/algorithm.js";
import { ATTRIBUTE_PATTERN } from "./attribute.js";
import { RULE_NAME } from "./read-rule.js";
import { USED_BY } from "./read-timing.js";
import {
  durationType,
  matcherType,
  OVERRIDE_SETTINGS,
  RULE_SETTINGS,
  type Setting,
  TOP_LEVEL_SETTINGS,
} from "./schema.js";

/** What an algorithm needs, and which settings belong only to others. */
function settingsOf(algorithm: AlgorithmName): object {
  const foreign = USED_BY.filter(([, users]) => !users.includes(algorithm)).map(([name]) => name);
  return {
    if: {
      properties: { algorithm: { const: algorithm } },
      required: algorithm === "sliding-window" ? [] : ["algorithm"],
    },
    then: {
      required: (["window", "period"] as const).filter((name) => !foreign.includes(name)),
      properties: Object.fromEntries(foreign.map((name) => [name, false])),
    },
  };
}

/** The JSON Schema of a rules file, made from the settings that the loader itself reads. */
export function jsonSchema(): object {
  const attribute = z
    .string()
    .regex(ATTRIBUTE_PATTERN)
    .meta({ examples: ["ip", "path", "route", "user.id", "body.username", "header.x-api-key"] });
  const duration = z
    .string()
    .regex(/^\s*[\d.]+\s*[A-Za-z]+\s*$/)
    .meta({ examples: ["10s", "15m", "1h", "1d"] });
  const value = z.union([z.string(), z.number(), z.boolean()]);
  const matcher: z.ZodType = z.union([
    z.string().regex(/^\s*([\w-]+\s+)?\//),
    z.record(attribute, z.union([value, z.array(value)])),
    z.array(z.lazy(() => matcher)),
  ]);

  /** `forms` spells out the settings that the loader reads by hand. */
  const objectOf = (
    settings: Record<string, Setting>,
    required: string,
    forms: Record<string, z.ZodType> = {},
  ): z.ZodObject => {
    const fields = Object.entries(settings).map(([name, { type, about }]) => {
      const form = forms[name] ?? (type === matcherType ? matcher : type === durationType ? duration : type);
      return [name, (name === required ? form : form.optional()).describe(about)] as const;
    });
    return z.strictObject(Object.fromEntries(fields));
  };
  const override = objectOf(OVERRIDE_SETTINGS, "match", { until: z.string().regex(/^\d{4}-\d\d-\d\d[Tt ]/) });
  const rule = objectOf(RULE_SETTINGS, "limit", {
    key: z.union([attribute, z.array(attribute)]),
    overrides: z.array(override),
  });
  const file = objectOf(TOP_LEVEL_SETTINGS, "rules", {
    rules: z.record(z.string().regex(RULE_NAME), rule.meta({ allOf: ALGORITHM_NAMES.map(settingsOf) })),
  });
  return z.toJSONSchema(file.extend({ $schema: z.string().optional() }).meta({ title: "Tidegate rules" }), {
    target: "draft-7",
  });
}
