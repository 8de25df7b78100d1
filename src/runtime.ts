/** A value now, or later. The memory path stays synchronous, since an `await` halves its throughput. */
export type Eventually<T> = T | Promise<T>;

export function andThen<T, U>(value: Eventually<T>, next: (value: T) => Eventually<U>): Eventually<U> {
  return value instanceof Promise ? value.then(next) : next(value);
}

export type Timer = ReturnType<typeof setTimeout>;

/** The longest delay that a timer can hold. */
const MAX_DELAY_MS = 2 ** 31 - 1;

/** A timeout that does not keep the process alive. */
export function backgroundTimeout(callback: () => void, delayMs: number): Timer {
  const timer = setTimeout(callback, Math.min(delayMs, MAX_DELAY_MS));
  // In workerd a timer is a plain number.
  (timer as { unref?: () => void }).unref?.();
  return timer;
}
