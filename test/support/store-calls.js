const calls = new Set();

/** Has `storesAtRest` wait for this store's calls. Each also crosses as a copy, as it would to another thread. */
export function watched(store) {
  const run = (...args) => {
    const call = Promise.resolve(store.run(...structuredClone(args))).then(structuredClone);
    const ended = call.catch(() => {}).then(() => calls.delete(ended));
    calls.add(ended);
    return call;
  };
  return { ...store, run };
}

/** A request is settled after its response. This waits for that, so that a story can go straight on to its effects. */
export async function storesAtRest() {
  if (calls.size === 0) return;
  await Promise.all(calls);
  await new Promise(setImmediate);
}
