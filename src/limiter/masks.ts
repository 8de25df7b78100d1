import { shorten } from "../text.js";

/** Shows at most a quarter of a value, and not its length. A short Chinese name keeps its first character. */
export function mask(text: string): string {
  const chars = Array.from(text.length > 64 ? text.slice(0, 32) + text.slice(-32) : text);
  const shown = Math.min(2, Math.floor(chars.length / 8));
  const shortest = /^\p{Ideographic}/u.test(text) ? 2 : 3;
  const start = chars.slice(0, chars.length < shortest ? 0 : Math.max(1, shown));
  return `${start.join("")}***${chars.slice(chars.length - shown).join("")}`;
}

const looksRandom = (word: string): boolean => word.length >= 16 && /\d/.test(word) && /[a-z]/i.test(word);

/** A target without the places where sessions and secrets travel. */
export function maskedPath(target: string): string {
  const path = target.replace(/[?#][^]*/, "").replace(/^[a-z][a-z\d+.-]*:\/\/[^/]*/i, "");
  return (
    shorten(path, 200)
      // Java's ;jsessionid=… and any other parameter of a segment.
      .replace(/(;|%(?:25)*3b)[^/]*/gi, "$1***")
      // ASP.NET's /(S(…))/.
      .replace(/\/\([a-z]\([^/]*/gi, "/***")
      .replace(/[^/;]+/g, (segment) => (segment.split(/[^a-z\d]/i).some(looksRandom) ? "***" : segment))
  );
}
