import type { IncomingMessage, ServerResponse } from "node:http";
import type { Readable } from "node:stream";
import type { Unreadable } from "../rules/subject.js";

export const MAX_BODY_BYTES = 262_144;

export type BodyText = { kind: "json" | "form"; text: string } | { kind: "refused"; reason: Unreadable["reason"] };

const READABLE_TYPE =
  /^application\/(x-www-form-urlencoded|(?:[\w.-]+\+)?json)\s*(?:;\s*charset="?(?:utf-?8|us-ascii)"?\s*)?;?$/i;
const utf8 = new TextDecoder("utf-8", { fatal: true });

function parse(kind: "json" | "form", bytes: Buffer): BodyText {
  try {
    const text = utf8.decode(bytes);
    if (kind === "json") JSON.parse(text.trim() || "null");
    // Many services parse JSON whatever the content type says, and would find other fields in it than we did.
    else if (/^\s*[{["/]|\0/.test(text)) return { kind: "refused", reason: "ambiguous" };
    return { kind, text };
  } catch {
    return { kind: "refused", reason: "ambiguous" };
  }
}

/** A request's body, which is looked into only if a rule asks, and is passed on unchanged either way. */
export class RequestBody {
  private readonly taken: Buffer[] = [];

  private invited = false;

  constructor(
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
  ) {}

  get isForm(): boolean {
    return /urlencoded/i.test(this.request.headersDistinct["content-type"]?.join() ?? "");
  }

  async read(): Promise<BodyText> {
    const { headers, headersDistinct } = this.request;
    const type = READABLE_TYPE.exec(headersDistinct["content-type"]?.join() ?? "")?.[1];
    const isPlain = /^(identity)?$/i.test(headers["content-encoding"] ?? "");
    if (type === undefined || !isPlain) return { kind: "refused", reason: "unparsed" };
    if (Number(headers["content-length"]) > MAX_BODY_BYTES) return { kind: "refused", reason: "oversized" };

    this.invite();
    let size = 0;
    for await (const chunk of this.request.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
      this.taken.push(chunk);
      size += chunk.length;
      if (size > MAX_BODY_BYTES) return { kind: "refused", reason: "oversized" };
    }
    return parse(/json$/i.test(type) ? "json" : "form", Buffer.concat(this.taken));
  }

  /** What was looked at, then the rest. */
  forward(): Buffer | Readable {
    const { request, taken } = this;
    if (request.readableEnded) return Buffer.concat(taken);
    this.invite();
    for (const chunk of taken.toReversed()) request.unshift(chunk);
    return request;
  }

  private invite(): void {
    if (!this.invited && this.request.headers.expect !== undefined && this.request.httpVersion === "1.1")
      this.response.writeContinue();
    this.invited = true;
  }
}
