import type { Command } from "commander";
import { adminCommand, type AdminCommandOptions, askAdmin, describeBudget } from "./admin-client.js";
import type { Pair } from "./arguments.js";

async function reset(pairs: Pair[], { admin, json }: AdminCommandOptions): Promise<void> {
  const findings = await askAdmin("reset", pairs, admin);
  if (json) console.log(JSON.stringify(findings));
  else for (const budget of findings.budgets) console.log(`Cleared ${describeBudget(budget)}`);
  if (findings.budgets.length === 0)
    throw new Error(
      "Nothing was cleared: these values have no usage or lockout that can be found. Try giving the rule's whole key.",
    );
}

export function addReset(program: Command): void {
  adminCommand(program, "reset", "clear a client's usage and lockouts").action(reset);
}
