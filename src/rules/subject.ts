import type { Address } from "./address.js";
import type { Attribute } from "./attribute.js";
import type { Reading } from "./readings.js";

export interface Client {
  /** The client as a key holds it. */
  readonly id: string;
  readonly address: Address | undefined;
  /** False if a forwarding header was there but untrusted or unreadable: the address may be a proxy's. */
  readonly sure: boolean;
}

/** What rules are applied to: an HTTP request, a line of a log, or a call by hand. */
export interface Subject {
  readonly method: string | undefined;
  client(): Client;
  readings(): readonly Reading[];
  /** The value as it was sent, a list if it was repeated, `undefined` if absent. */
  value(attribute: Attribute): unknown;
}

/** The request does not give one clear value for something that a rule needs. */
export class Unreadable extends Error {
  constructor(
    readonly reason: "ambiguous" | "unparsed" | "oversized" | "target" | "address",
    readonly attribute: string,
  ) {
    super(`${attribute} is unreadable (${reason})`);
  }
}
