/** Spells out control and direction characters, so that outside text stays text in a log or terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0)!.toString(16)}}`);
}

export function shorten(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** Outside text, fit to stand in a message. */
export function quote(text: string): string {
  return `"${printable(shorten(text, 80))}"`;
}

/** A copy that does not keep alive the longer string that `text` may have been sliced from. */
export function detach(text: string): string {
  return structuredClone(text);
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}
