import type { VNode } from "preact";
import type { Status } from "../api.js";
import type { Texts } from "./texts.js";

/** Which store is in use, why, and what is wrong with it. */
export function StoreStatus({ store, t }: { store: Status["store"]; t: Texts }): VNode {
  return (
    <>
      <p class="quiet">
        {t.storeChoice(store.shared ? store.name : t.memory, t.storeReasons[store.reason])}{" "}
        {store.error === null && (store.shared ? t.sharedStore : t.memoryStore)}
      </p>
      {store.error !== null && (
        <p role="alert" class="notice">
          {t.storeAway} {store.error}
        </p>
      )}
      {store.troubles.map(({ topic, message }) => (
        <p key={topic} role="alert" class="notice">
          {t.storeTrouble} {message}
        </p>
      ))}
    </>
  );
}
