import ms from "ms";

/** A short form that `readDuration` reads back exactly. */
export function formatDuration(length: number): string {
  const unit = (["d", "h", "m", "s"] as const).find((name) => length % ms(`1${name}`) === 0);
  return unit ? `${length / ms(`1${unit}`)}${unit}` : `${length}ms`;
}
