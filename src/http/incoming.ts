import type { Attribute } from "../rules/attribute.js";
import type { Trust } from "../rules/proxies.js";

/** The peer of a connection on a Unix socket. */
export const UNIX_PEER = "unix";

/** Stands for a body that was sent, and that nobody has parsed. */
export const UNPARSED = Symbol("unparsed body");

/** A request, in the terms that every framework can give. */
export interface Incoming {
  readonly method: string;
  /** The whole request target, as it was sent. */
  readonly target: string;
  /** Takes a lower-case name. Repeated lines are joined with commas. */
  header(name: string): string | undefined;
  isRepeated(name: string): boolean;
  hasBody(): boolean;
  /** The socket's address or `UNIX_PEER`; `undefined` if the connection is already gone. */
  peer(): string | undefined;
}

/** What an adapter tells the gate about its framework's requests. */
export interface Framework<Req> {
  incoming(request: Req): Incoming;
  user(request: Req): unknown;
  /** The parsed body, or `UNPARSED`. Asked only of requests that have one. */
  body(request: Req): unknown;
  /** How to get a body parsed here. */
  readonly bodyAdvice: string;
  /** Replaces the usual reading of `header.*`, `query.*` and `body.*`. `body` gives what `body(request)` did. */
  field?(request: Req, attribute: Attribute, body: () => unknown): unknown;
  /** The parameters of the framework's own route, for rules applied by name. */
  params?(request: Req): unknown;
  /** The framework's own proxy setting, where it is bounded. */
  trust?(request: Req): Trust | undefined;
}
