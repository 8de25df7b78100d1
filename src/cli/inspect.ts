import type { Command } from "commander";
import { adminCommand, type AdminCommandOptions, askAdmin, describeBudget } from "./admin-client.js";
import type { Pair } from "./arguments.js";

async function inspect(pairs: Pair[], { admin, json }: AdminCommandOptions): Promise<void> {
  const findings = await askAdmin("inspect", pairs, admin);
  const nothing = "No lockout or recent denial holds these values, and they complete no rule's key.";
  console.log(json ? JSON.stringify(findings) : findings.budgets.map(describeBudget).join("\n") || nothing);
}

export function addInspect(program: Command): void {
  adminCommand(program, "inspect", "show a client's usage, lockouts and recent denials").action(inspect);
}
