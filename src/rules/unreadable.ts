/** Stands in for something of which a request gives no one clear value. It is returned, never thrown. */
export class Unreadable {
  constructor(
    readonly reason: "ambiguous" | "unparsed" | "oversized" | "crowded" | "target" | "address",
    readonly attribute: string,
  ) {}
}
