import { parseEntry } from "../../http/request/forwarding-headers.js";
import { UNIX_PEER } from "../../http/request/incoming.js";
import { parseAddress } from "../../rules/address.js";
import { isMap } from "../../rules/load/problems.js";
import type { LogEntry } from "./entry.js";

export const KNOWN_FORMATS = `  Common:      203.0.113.1 - - [01/Jan/2027:00:00:00 +0000] "GET / HTTP/1.1" 200 512
  Combined:    the same, then "referer" "user agent", and perhaps "forwarded for"
  nginx JSON:  {"time_iso8601":"2027-01-01T00:00:00+00:00","remote_addr":"203.0.113.1","request":"GET / HTTP/1.1","status":200}
  Caddy JSON:  {"ts":1798761600.5,"request":{"remote_ip":"203.0.113.1","method":"GET","uri":"/"},"status":200}`;

const NGINX_HANG_UP = 499;
const COMMON = /^(.*?) \[(\d[^\]]{15,40})\]\s+"([^"\\]*(?:\\.[^"\\]*)*)"\s+(\d{3})(?!\S)/;
const REQUEST_START = /^([A-Z-]{3,20}) +(?=[/*]|[\w.-]{1,255}:)/;
/** A byte-order mark, the NULs that rotation leaves, and other stray bytes. */
const LEADING_NOISE = /^[^!-~]+/;
const LATEST_TIME = Date.UTC(3000, 0);

function unescape(text: string): string {
  if (!text.includes("\\")) return text;
  return text.replace(/\\(?:x([\da-f]{2})|(["\\]))/gi, (_, hex: string | undefined, char: string) =>
    hex ? String.fromCharCode(parseInt(hex, 16)) : char,
  );
}

/** A method and a target. The target may hold spaces, and the protocol may be missing. */
function parseRequestLine(line: string): [method: string, target: string] | undefined {
  const start = REQUEST_START.exec(line);
  const protocol = line.lastIndexOf(" HTTP/");
  return start ? [start[1]!, line.slice(start[0].length, protocol < 0 ? undefined : protocol).trimEnd()] : undefined;
}

function withoutPort(peer: string): string {
  if (peer === "unix:") return UNIX_PEER;
  return peer.includes(":") ? peer.replace(/^(?:\[(.*)\]|([\d.]+)):\d+$/, "$1$2") : peer;
}

/** Finds the client before the date, where there may also be a virtual host, a collector's prefix or a forwarded chain. */
function parseOrigin(text: string): { peer: string; host?: string; forwarded?: string } {
  const space = text.indexOf(" ");
  if (space === text.length - 4 && text.endsWith(" - -") && !text.includes(",")) return { peer: text.slice(0, space) };
  const words = text.replace(/, +/g, ",").split(/ +/);
  const candidates = words.slice(0, -2);
  const endsInAddress = candidates.findLastIndex((word) => parseEntry(word.slice(word.lastIndexOf(",") + 1)));
  // A host name is known by the "-" after it, where the identity goes.
  const at = endsInAddress >= 0 ? endsInAddress : candidates.length === 1 ? 0 : words.indexOf("-") - 1;
  const chain = (words[at] ?? "").split(",");
  return { peer: chain.pop()!, host: at === 1 ? words[0] : undefined, forwarded: chain.join() || undefined };
}

/** The last may lack its closing quote. */
function quotedFields(text: string): string[] {
  const fields: string[] = [];
  for (let start = text.indexOf('"'), end = start; start >= 0; end = start = text.indexOf('"', end + 1)) {
    do end = text.indexOf('"', end + 1);
    while (text[end - 1] === "\\" && text[end - 2] !== "\\");
    if (end < 0) end = text.length;
    fields.push(text.slice(start + 1, end));
  }
  return fields;
}

/** Epoch seconds or milliseconds, ISO 8601, or `01/Jan/2027:00:00:00 +0000`. */
function parseTime(value: unknown): number {
  if (typeof value === "string" && !/^[\d.]+$/.test(value)) {
    if (/^\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:/.test(value)) return Date.parse(value);
    return /^\d\d?\/\w{3}\/\d{4}:\d\d:/.test(value) ? Date.parse(value.replace(":", " ")) : NaN;
  }
  const epoch = Number(value);
  return Math.round(epoch < 1e11 ? epoch * 1000 : epoch);
}

function firstText(record: Record<string, unknown>, ...names: string[]): string | undefined {
  for (const name of names) {
    const value = record[name];
    if (typeof value === "string" || typeof value === "number") return String(value);
  }
  return undefined;
}

function logged(value: string | undefined): string | null {
  return value === "-" ? "" : (value ?? null);
}

/** Reads lines of any known format. */
export class LineParser {
  /** Neighbouring lines share their times, and parsing one is slow. */
  private readonly recentTimes = new Map<string, number>();

  /** `wanted` names headers in lower case. */
  constructor(private readonly wanted: readonly string[]) {}

  parse(raw: string): LogEntry | undefined {
    const line = raw.replace(LEADING_NOISE, "");
    const entry = line.startsWith("{") ? this.json(line) : this.common(line);
    if (!entry || !(entry.time > 0 && entry.time < LATEST_TIME) || entry.peer === "-" || entry.peer === "")
      return undefined;
    entry.peer = withoutPort(entry.peer);
    if (entry.status === NGINX_HANG_UP) entry.status = 0;
    return entry;
  }

  private common(line: string): LogEntry | undefined {
    const match = COMMON.exec(line);
    const request = match && parseRequestLine(unescape(match[3]!));
    if (!request) return undefined;
    const { peer, host, forwarded } = parseOrigin(match[1]!);
    const headers = this.trailingHeaders(line.slice(match[0].length), host, forwarded);
    return {
      time: this.timeOf(match[2]!),
      peer,
      method: request[0],
      target: request[1],
      status: Number(match[4]),
      headers,
      durationMs: null,
      bytes: null,
    };
  }

  private timeOf(text: string): number {
    let time = this.recentTimes.get(text);
    if (time === undefined) {
      if (this.recentTimes.size >= 64) this.recentTimes.clear();
      this.recentTimes.set(text, (time = parseTime(text)));
    }
    return time;
  }

  private trailingHeaders(rest: string, host: string | undefined, forwarded: string | undefined): (string | null)[] {
    const fields = quotedFields(rest);
    const endsInAddress = (field: string, i: number): boolean =>
      i >= 2 && parseAddress(field.slice(field.lastIndexOf(",") + 1).trim()) !== undefined;
    return this.wanted.map((name) => {
      if (name === "x-forwarded-for") return forwarded ?? fields.find(endsInAddress) ?? (fields[2] === "-" ? "" : null);
      const value =
        name === "referer" ? fields[0] : name === "user-agent" ? fields[1] : name === "host" ? host : undefined;
      return logged(value && unescape(value));
    });
  }

  private json(line: string): LogEntry | undefined {
    let record: Record<string, unknown>;
    try {
      record = JSON.parse(line.slice(0, line.lastIndexOf("}") + 1)) as Record<string, unknown>;
    } catch {
      return undefined;
    }
    const time = parseTime(
      firstText(record, "msec", "ts", "time_iso8601", "time_local", "time", "timestamp", "@timestamp"),
    );
    const status = Number(firstText(record, "status"));
    const request = isMap(record.request) ? this.caddyRequest(record.request) : this.nginxRequest(record);
    const [method, target] = parseRequestLine(request.line) ?? [];
    return method && Number.isInteger(status)
      ? {
          time,
          peer: request.peer,
          method,
          target: target!,
          status,
          headers: request.headers,
          durationMs: null,
          bytes: null,
        }
      : undefined;
  }

  private nginxRequest(record: Record<string, unknown>): Pick<LogEntry, "peer" | "headers"> & { line: string } {
    const header = (name: string): string | null => {
      const variable = name.replaceAll("-", "_");
      return logged(
        firstText(record, `http_${variable}`, variable, ...(name === "referer" ? ["http_referrer", "referrer"] : [])),
      );
    };
    const [method, target] = [
      firstText(record, "request_method", "method"),
      firstText(record, "request_uri", "uri", "path"),
    ];
    return {
      peer: firstText(record, "remote_addr", "remote_ip", "client_ip") ?? "",
      line: firstText(record, "request") ?? `${method ?? ""} ${target ?? ""}`,
      headers: this.wanted.map(header),
    };
  }

  private caddyRequest(request: Record<string, unknown>): Pick<LogEntry, "peer" | "headers"> & { line: string } {
    const header = (name: string): string | null => {
      if (name === "host") return logged(firstText(request, "host"));
      if (!isMap(request.headers)) return null;
      const lines = Object.entries(request.headers).find(([written]) => written.toLowerCase() === name)?.[1] ?? [""];
      // Caddy empties or overwrites credentials.
      return Array.isArray(lines) && lines.length > 0 && lines[0] !== "REDACTED" ? lines.join(", ") : null;
    };
    return {
      peer: firstText(request, "remote_ip") ?? firstText(request, "remote_addr") ?? "",
      line: `${firstText(request, "method") ?? ""} ${firstText(request, "uri") ?? ""}`,
      headers: this.wanted.map(header),
    };
  }
}
