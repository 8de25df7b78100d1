import type { StopReason, Watch } from "./waiter.js";

type Stop = (reason: StopReason) => void;

const watchers = new WeakMap<object, { readonly stops: Set<Stop>; readonly stopListening: () => void }>();

/**
 * Listens once to a source, for as long as anyone watches it. Thousands of callers may share one, and it looks through
 * all its listeners.
 */
export function watchShared(source: object, stop: Stop, listen: Watch): () => void {
  if (!watchers.has(source)) {
    const stops = new Set<Stop>();
    const stopListening = listen((reason) => {
      // The last first, so that nobody is let in as those ahead leave.
      for (const each of [...stops].reverse()) each(reason);
    });
    watchers.set(source, { stops, stopListening });
  }
  const { stops, stopListening } = watchers.get(source)!;
  stops.add(stop);
  return () => {
    if (!stops.delete(stop) || stops.size > 0) return;
    watchers.delete(source);
    stopListening();
  };
}

export function watchSignal(signal: AbortSignal): Watch {
  return (stop) => {
    if (signal.aborted) stop("left");
    return watchShared(signal, stop, (stopAll) => {
      const leave = (): void => {
        stopAll("left");
      };
      signal.addEventListener("abort", leave);
      // Node never frees a signal from `AbortSignal.any` that has a listener and has not aborted.
      return () => {
        signal.removeEventListener("abort", leave);
      };
    });
  };
}
