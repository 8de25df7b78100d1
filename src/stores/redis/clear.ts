import type { StoredRule } from "../../budget/claim.js";
import { type KeyNames, rulePart, TAGS } from "./keys.js";
import type { Link } from "./link.js";
import { CLEAR_SCRIPT } from "./script.js";

const ANY_TAG = "??";

/** Deletes every state of these rules, in short steps, so that Redis serves others in between. */
export async function clearRules(link: Link, names: KeyNames, rules: readonly StoredRule[]): Promise<void> {
  const parts = rules.map(rulePart);
  const scan = async (tagPattern: string, tag: number): Promise<void> => {
    let cursor = "0";
    do {
      const [next] = await link.runScript(CLEAR_SCRIPT, names.inTag(tag, ""), [cursor, tagPattern, ...parts]);
      cursor = String(next);
    } while (cursor !== "0");
  };
  // The first probe is what finds out a Cluster, and it may have failed.
  await link.probe(0);
  await Promise.all((link.isSplit ? TAGS : [ANY_TAG]).map(scan));
}
