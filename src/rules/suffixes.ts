import type { Reading } from "./readings.js";

/** Files that pages load, which often share a name with the page. */
const ASSET = /\.(css|[cm]?js|map|wasm|png|jpe?g|gif|webp|avif|svg|ico|woff2?|ttf|otf|eot|mp[34]|webm)$/;
/** Servers run these whatever follows them in the path. */
const SCRIPT = /.\.(php\d?|phtml|aspx?|ashx|asmx|jsp|cfm|cgi|fcgi|pl|py)$/;

function withoutFormat(segments: readonly string[]): string[][] {
  const last = segments.at(-1) ?? "";
  const dot = last.lastIndexOf(".");
  return dot > 0 ? [[...segments.slice(0, -1), last.slice(0, dot)]] : [];
}

function shorterPaths(segments: readonly string[], isFetch: boolean): (readonly string[])[] {
  const paths: (readonly string[])[] = isFetch && ASSET.test(segments.at(-1) ?? "") ? [] : withoutFormat(segments);
  const script = segments.findIndex((segment) => SCRIPT.test(segment));
  if (script < 0 || script === segments.length - 1) return paths;
  const toScript = segments.slice(0, script + 1);
  paths.push(toScript, ...withoutFormat(toScript));
  if (segments[script]!.startsWith("index.")) paths.push(segments.filter((_, i) => i !== script));
  return paths;
}

/** `/login` for `/login.json`, `/login.php/x` and `/index.php/login`. Limits try these last, and exemptions never. */
export function suffixlessReadings(readings: readonly Reading[], method: string | undefined): Reading[] {
  const found: Reading[] = [];
  for (const { segments, exact, path } of readings) {
    if (exact || !path.includes(".")) continue;
    for (const shorter of shorterPaths(segments, method === "GET" || method === "HEAD"))
      found.push({ segments: shorter, exact: false, path: `/${shorter.join("/")}` });
  }
  return found;
}
