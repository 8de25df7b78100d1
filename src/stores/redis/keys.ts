import { hash } from "node:crypto";
import type { StoredRule } from "../contract.js";

const FORMAT_VERSION = "v1";

/** Hash tags whose Cluster slots lie evenly apart. Few enough to keep batches full; part of the key format. */
export const TAGS = "ma qp dj wz lg pv uh iy ly ph uv yc rz qn dt ha".split(" ");

const BASE64URL = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const DIGEST_LENGTH = 22;

/** A key's tag comes from its digest alone, so the rules that share a key share a slot. */
export function tagOf(digest: string): number {
  return BASE64URL.indexOf(digest[0]!) % TAGS.length;
}

/** The names of keys in Redis, as docs/redis.md describes them. */
export class KeyNames {
  private readonly salt: string;
  private readonly starts = new WeakMap<StoredRule, string[]>();

  constructor(
    private readonly prefix: string,
    secret: string | undefined,
  ) {
    this.salt = secret === undefined ? "" : hash("sha256", secret, "base64url");
  }

  /** Cut to 132 bits, SHA-256 cannot be extended, so a secret in front keys it at a third of HMAC's cost. */
  digest(text: string): string {
    return hash("sha256", this.salt + text, "base64url").slice(0, DIGEST_LENGTH);
  }

  /** A key that is not a client's state. */
  inTag(tag: number, name: string): string {
    return `${this.prefix}${FORMAT_VERSION}:{${TAGS[tag]!}}:${name}`;
  }

  state(rule: StoredRule, digest: string): string {
    let starts = this.starts.get(rule);
    if (!starts) {
      const name = `${encodeURIComponent(rule.name)}:${hash("sha256", rule.id, "base64url").slice(0, 8)}:`;
      this.starts.set(rule, (starts = TAGS.map((_, tag) => this.inTag(tag, name))));
    }
    return starts[tagOf(digest)]! + digest;
  }
}
