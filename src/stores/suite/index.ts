import type { Store } from "../contract.js";
import { countingChecks } from "./counting.js";
import { policyChecks } from "./policies.js";
import { timingChecks } from "./timing.js";
import { Trial } from "./trial.js";

/**
 * Registers what every store must do with a test runner's `test`. Each check makes stores of its own. If they share
 * their data, as instances of a service would, races between them are checked too.
 */
export function storeContract(
  test: (name: string, run: () => Promise<void>) => unknown,
  createStore: () => Store | Promise<Store>,
): void {
  for (const [name, run] of [...countingChecks, ...timingChecks, ...policyChecks]) {
    test(name, async () => {
      const stores: Store[] = [];
      const newTrial = async (): Promise<Trial> => {
        const store = await createStore();
        stores.push(store);
        await store.probe?.(0);
        return new Trial(store);
      };
      try {
        await run(await newTrial(), newTrial);
      } finally {
        for (const store of stores) await store.close?.();
      }
    });
  }
}
