import type { Engine } from "../../limiter/engine.js";
import { STORE_REASONS } from "../../limiter/store-reason.js";

export function requireSharedCounts({ store, storeReason }: Engine): void {
  if (store.isShared) return;
  throw new Error(
    `Each worker would admit the whole limit: the store is memory, because ${STORE_REASONS[storeReason]}. ` +
      "Use --sqlite FILE, --redis or --postgres, or leave out --workers.",
  );
}
