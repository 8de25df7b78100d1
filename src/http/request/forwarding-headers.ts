import { type Address, parseAddress } from "../../rules/address.js";

/** How a header lists the peers that proxies saw. It is read from the right, so nothing on the left can mislead. */
export interface ChainFormat {
  /** Where the entry that stops at `end` begins. */
  startOf(chain: string, end: number): number;
  addressIn(entry: string): Address | undefined;
}

function beforePort(text: string): Address | undefined {
  const [, bracketed, bare] = /^(?:\[(.+)\](?::\d+)?|(.+):\d+)$/.exec(text) ?? [];
  return parseAddress(bracketed ?? bare ?? "");
}

/** Proxies may add a port, with or without brackets around an IPv6 address. */
export function parseEntry(entry: string): Address | undefined {
  const text = entry.trim();
  return parseAddress(text) ?? beforePort(text);
}

/** Splits at the last `separator` before `end` that is in no quoted string, and gives the position after it. */
function afterLastUnquoted(separator: string, text: string, end: number): number {
  let isQuoted = false;
  for (let i = end - 1; i >= 0; i--) {
    if (text[i] === '"') isQuoted = !isQuoted || text[i - 1] === "\\";
    else if (text[i] === separator && !isQuoted) return i + 1;
  }
  return 0;
}

/** The one `for` parameter of an element of RFC 7239. Its port may be obfuscated, as in `:_a1`. */
function forwardedFor(element: string): Address | undefined {
  const nodes: string[] = [];
  for (let end = element.length; end > 0;) {
    const start = afterLastUnquoted(";", element, end);
    const [, quoted, token] = /^for=(?:"(.*)"|(.*))$/i.exec(element.slice(start, end).trim()) ?? [];
    const node = quoted ?? token;
    if (node !== undefined) nodes.push(node);
    end = start - 1;
  }
  return nodes.length === 1 ? parseEntry(nodes[0]!.replace(/:_[\w.-]+$/, "")) : undefined;
}

const PLAIN_LIST: ChainFormat = {
  startOf: (chain, end) => (end === 0 ? 0 : chain.lastIndexOf(",", end - 1) + 1),
  addressIn: parseEntry,
};

const FORMATS = new Map<string, ChainFormat>([
  ["forwarded", { startOf: (chain, end) => afterLastUnquoted(",", chain, end), addressIn: forwardedFor }],
  // It always ends in a port, so `2001:db8::1:443` is not the address that it looks like.
  ["cloudfront-viewer-address", { ...PLAIN_LIST, addressIn: (entry) => beforePort(entry.trim()) ?? parseEntry(entry) }],
]);

/** Takes a lower-case name. */
export function formatOf(header: string): ChainFormat {
  return FORMATS.get(header) ?? PLAIN_LIST;
}
