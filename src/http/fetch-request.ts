import { TidegateError } from "../errors.js";
import type { Incoming } from "./incoming.js";

export class FetchIncoming implements Incoming {
  readonly method: string;
  readonly target: string;

  /** `address` gives the peer, which a `Request` does not carry. */
  constructor(
    private readonly request: Request,
    private readonly address: () => string | null | undefined,
  ) {
    this.method = request.method.toUpperCase();
    const { url } = request;
    this.target = url.slice(url.indexOf("/", url.indexOf("//") + 2));
  }

  header(name: string): string | undefined {
    // `Headers` throws on a name that is no token, such as an HTTP/2 pseudo-header.
    const value = /^[\w!#$%&'*+.^`|~-]+$/.test(name) ? this.request.headers.get(name) : null;
    return value ?? (name === "host" ? new URL(this.request.url).host : undefined);
  }

  /** Repeated lines arrive joined, and the handler sees the same one value. */
  isRepeated(): boolean {
    return false;
  }

  hasBody(): boolean {
    return this.header("content-length") !== "0" && this.request.body !== null;
  }

  peer(): string {
    const address = this.address();
    if (typeof address === "string" && address !== "") return address;
    throw new TidegateError(
      "TG_NO_ADDRESS",
      'A rule needs the client\'s address, and a Request has none. Pass an "ip" function that returns it as a string.',
    );
  }
}
