import type { Command } from "commander";
import ms from "ms";
import type { Budget, Findings } from "../admin/api.js";
import { requireToken } from "../admin/token.js";
import { messageOf } from "../errors.js";
import { plural, printable } from "../text.js";
import { collectPairs, type Pair, parseHttpUrl } from "./arguments.js";

// What `inspect` and `reset` share.

const TIMEOUT_MS = 30_000;

export interface AdminCommandOptions {
  admin: URL;
  json?: true;
}

export function adminCommand(program: Command, name: string, description: string): Command {
  return program
    .command(name)
    .description(description)
    .argument("<attribute=value...>", "such as body.username=ann or ip=203.0.113.1", collectPairs(/=/))
    .requiredOption(
      "--admin <url>",
      "where the admin handler is; the token comes from TIDEGATE_ADMIN_TOKEN",
      parseHttpUrl,
    )
    .option("--json", "print the result as JSON");
}

export async function askAdmin(route: "inspect" | "reset", pairs: Pair[], admin: URL): Promise<Findings> {
  const twice = pairs.find(([name], i) => pairs.findIndex(([other]) => other === name) < i);
  if (twice) throw new Error(`${twice[0]} is given twice. Run the command once for each value.`);
  const base = `${admin.origin}${admin.pathname.replace(/\/?$/, "/")}`;
  const response = await fetch(`${base}api/${route}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${requireToken()}`, "Content-Type": "application/json" },
    body: JSON.stringify({ pairs: Object.fromEntries(pairs) }),
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch((error: unknown) => {
    throw new Error(`Cannot reach ${base} (${messageOf((error as Error).cause ?? error)}). Check --admin.`);
  });
  const result = (await response.json().catch(() => ({}))) as Partial<Findings & { message: string }>;
  if (!response.ok || !result.budgets) {
    throw new Error(
      printable(
        `${base} answered ${response.status}. ${result.message ?? "Check that --admin is the admin handler's address."}`,
      ),
    );
  }
  if (result.degraded)
    console.error(
      "tidegate: The store is away, so this is one instance's view. Whatever is cleared now is cleared there when it is back.",
    );
  return result as Findings;
}

const roughly = (length: number): string => ms(Math.ceil(length / 1000) * 1000, { long: true });

export function describeBudget({ rule, key, usage, lockedForMs, denials }: Budget): string {
  const facts = [
    lockedForMs > 0 && `locked out for ${roughly(lockedForMs)}`,

    usage &&
      `${usage.used}${usage.of === null ? "" : ` of ${usage.of}`} used${usage.resetMs > 0 ? `, more in ${roughly(usage.resetMs)}` : ""}`,
    denials > 0 && `${plural(denials, "denial")} on this instance`,
  ];
  const values = Object.entries(key).map(([name, value]) => `${name}=${value ?? "(on another instance)"}`);
  return printable(`${rule}  ${values.join(" ")}  ${facts.filter(Boolean).join("; ") || "usage unknown"}`);
}
