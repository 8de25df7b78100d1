/** Text with wildcards, as the pieces between them: `*.js` is `["", ".js"]`. */
export type Glob = readonly string[];

/** Never backtracks, as a regular expression would. */
export function matchesGlob(glob: Glob, text: string): boolean {
  const first = glob[0]!;
  const last = glob.at(-1)!;
  if (!text.startsWith(first) || !text.endsWith(last)) return false;
  let position = first.length;
  for (const piece of glob.slice(1, -1)) {
    const found = text.indexOf(piece, position);
    if (found < 0) return false;
    position = found + piece.length;
  }
  return position <= text.length - last.length;
}
