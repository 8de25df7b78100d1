const HOP_BY_HOP = new Set([
  "connection",
  "keep-alive",
  "proxy-connection",
  "proxy-authenticate",
  "proxy-authorization",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

/** A peer may not have these dropped by naming them in `Connection`: the message would mean something else without them. */
const NEVER_HOP_BY_HOP = new Set(["host", "content-type", "content-length", "content-encoding"]);

/** Calls `keep` for each end-to-end header in a list of names and values, with its name in lower case too. */
export function forEachEndToEnd(
  raw: readonly string[],
  keep: (lowerName: string, name: string, value: string) => void,
): void {
  const lowerNames: string[] = [];
  let named: string[] = [];
  for (let i = 0; i < raw.length; i += 2) {
    lowerNames.push(raw[i]!.toLowerCase());
    if (lowerNames.at(-1) === "connection")
      named = named.concat(
        raw[i + 1]!.toLowerCase()
          .split(",")
          .map((name) => name.trim()),
      );
  }
  for (const [i, lowerName] of lowerNames.entries()) {
    const isHopByHop = HOP_BY_HOP.has(lowerName) || (named.includes(lowerName) && !NEVER_HOP_BY_HOP.has(lowerName));
    if (!isHopByHop) keep(lowerName, raw[2 * i]!, raw[2 * i + 1]!);
  }
}

/** The headers for the upstream. `host` replaces the client's own. */
export function upstreamHeaders(raw: readonly string[], peer: string, host: string | undefined): string[] {
  const headers = host === undefined ? [] : ["Host", host];
  let forwardedFor = "";
  forEachEndToEnd(raw, (lowerName, name, value) => {
    if (lowerName === "x-forwarded-for") forwardedFor += `${value}, `;
    // `Expect` is answered here.
    else if (lowerName !== "expect" && (lowerName !== "host" || host === undefined)) headers.push(name, value);
  });
  headers.push("X-Forwarded-For", forwardedFor + peer);
  return headers;
}
