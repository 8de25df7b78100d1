import ms, { type StringValue } from "ms";
import { quote } from "../text.js";
import type { Report } from "./problems.js";

const MAX_DURATION_MS = ms("3660d");

/** Returns whole milliseconds, or reports why it cannot. */
export function readDuration(written: string, report: Report): number | undefined {
  const text = written.trim().replace(/\s+/g, " ");
  const exact = text === "" ? undefined : (ms(text as StringValue) as number | undefined);
  const length = Math.round(exact ?? NaN);
  if (/^[\d.]+$/.test(text)) {
    report(`${quote(text)} has no unit. Write ${text}ms, ${text}s or ${text}m.`);
  } else if (/^[\d.]+ ?(M|mo|months?)$/.test(text)) {
    report(
      `${quote(text)} is ambiguous. Write "1m" for a minute or "30d" for 30 days; calendar months take "algorithm: calendar".`,
    );
  } else if (exact === undefined) {
    report(
      `${quote(text)} is not a duration. Write one number and one unit, such as 500ms, 10s, 15 minutes, 1h or 30d.`,
    );
  } else if (length < 1 || length > MAX_DURATION_MS || Math.abs(length - exact) > 0.001) {
    report(`${quote(text)} is out of range. Use a whole number of milliseconds from 1ms to 3660d.`);
  } else {
    return length;
  }
  return undefined;
}

/** A short form that `readDuration` reads back exactly. */
export function formatDuration(length: number): string {
  const unit = (["d", "h", "m", "s"] as const).find((name) => length % ms(`1${name}`) === 0);
  return unit ? `${length / ms(`1${unit}`)}${unit}` : `${length}ms`;
}
