import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { messageOf } from "../errors.js";
import { followFile, versionOf } from "../rules/follow-file.js";
import { type ExtraCheck, parseRulesFile, readRulesText } from "../rules/rules-file.js";
import { engineOf, limiterFor } from "./create-limiter.js";
import type { Limiter, LimiterOptions } from "./limiter.js";

/** `extraCheck` is applied to the file, and to every edit of it. */
export async function followRules(
  path: string | URL,
  options: LimiterOptions,
  extraCheck?: ExtraCheck,
): Promise<Limiter> {
  const name = path instanceof URL ? fileURLToPath(path) : path;
  const file = resolve(name);
  const version = await versionOf(file);
  let textInForce: string | undefined = await readRulesText(name);
  const limiter = limiterFor(parseRulesFile(textInForce, name, extraCheck).rules, options);
  const engine = engineOf(limiter);

  const reload = async (): Promise<void> => {
    try {
      const text = await readRulesText(file);
      if (engine.closed || text === textInForce) return;
      const { restarted } = engine.replaceRules(parseRulesFile(text, name, extraCheck).rules);
      textInForce = text;
      if (restarted.length > 0) engine.warn(`The edit of ${name} starts these rules afresh: ${restarted.join(", ")}.`);
    } catch (error) {
      // Going back to the old text is then a reload, which tells listeners that all is well again.
      textInForce = undefined;
      engine.warn(`The last good rules stay in force. ${messageOf(error)}`);
      engine.events.emit("reloadError", { error: error as Error });
    }
  };
  engine.cleanUps.push(followFile(file, version, reload));
  return limiter;
}

/** Loads a YAML or JSON rules file, then follows its edits. Rejects with a `RulesError` if the file is wrong. */
export function limiterFromFile(path: string | URL, options: LimiterOptions = {}): Promise<Limiter> {
  return followRules(path, options);
}
