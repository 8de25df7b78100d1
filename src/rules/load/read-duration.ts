import ms, { type StringValue } from "ms";
import { quote } from "../../text.js";
import type { Report } from "./problems.js";
import { unwrapped } from "./slips.js";

export const MAX_DURATION_MS = ms("3660d");

const CHINESE_UNITS = new Map(
  Object.entries({
    毫秒: "ms",
    秒: "s",
    秒钟: "s",
    分: "m",
    分钟: "m",
    小时: "h",
    个小时: "h",
    天: "d",
    日: "d",
    周: "w",
    星期: "w",
  }),
);

/** The sum of parts such as `1h30m`, whose units must get smaller. */
function lengthOf(text: string): number | undefined {
  let sum: number | undefined;
  let lastUnit = Infinity;
  for (const part of text.split(/(?<=\p{L}) ?(?=\d)/u)) {
    const [, amount, name = ""] = /^(-?[\d.]+) ?(\p{L}+)$/u.exec(part) ?? [];
    if (amount === undefined || /^(M|mo|months?)$/.test(name)) return undefined;
    const unit = ms(`1${CHINESE_UNITS.get(name) ?? name}` as StringValue) as number | undefined;
    if (unit === undefined || unit >= lastUnit || Number.isNaN(Number(amount))) return undefined;
    sum = (sum ?? 0) + Number(amount) * unit;
    lastUnit = unit;
  }
  return sum;
}

/** Returns whole milliseconds, or reports why it cannot. */
export function readDuration(written: string, report: Report): number | undefined {
  const text = unwrapped(written).normalize("NFKC").trim().replace(/\s+/g, " ");
  const exact = lengthOf(text);
  const length = Math.round(exact ?? NaN);
  if (/^[\d.]+$/.test(text)) {
    report(`${quote(text)} has no unit. Write ${text}ms, ${text}s or ${text}m.`);
  } else if (/^[\d.]+ ?(M|mo|months?)$/.test(text)) {
    report(
      `${quote(text)} is ambiguous. Write "1m" for a minute or "30d" for 30 days; calendar months take "algorithm: calendar".`,
    );
  } else if (exact === undefined) {
    report(
      `${quote(text)} is not a duration. Write a number and a unit, such as 500ms, 10s, 15 minutes, 1h30m or 30d.`,
    );
  } else if (length < 1 || length > MAX_DURATION_MS || Math.abs(length - exact) > 0.001) {
    report(`${quote(text)} is out of range. Use a whole number of milliseconds from 1ms to 3660d.`);
  } else {
    if (/^[1-9]\d{0,2}\.\d00\D/.test(text))
      report.warn?.(`The dot in ${quote(text)} is a decimal point. For thousands, leave it out.`);
    return length;
  }
  return undefined;
}
