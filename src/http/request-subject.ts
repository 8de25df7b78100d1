import type { Engine } from "../limiter/engine.js";
import { type Attribute, fieldOf, isFromClient, normalise } from "../rules/attribute.js";
import { hostInTarget, type Reading, readingsOf } from "../rules/readings.js";
import { type Client, type Subject, Unreadable } from "../rules/subject.js";
import { clientOf, isForwarded, proxyAdvice } from "./client-address.js";
import { bodyField, formField, queryText } from "./fields.js";
import { type Framework, type Incoming, UNPARSED } from "./incoming.js";
import type { MountOptions } from "./options.js";

/** What only the app can supply, and perhaps not at once. */
type Supplied = "user" | "custom" | "body";

/** What a framework knows of a request beyond the request itself. */
export interface Circumstances {
  /** What the framework has yet to get to. If a rule needs one of these, nothing is decided. */
  readonly missing?: readonly Supplied[];
  /** Leaves just the rules that need something `missing` for later, and decides the rest. */
  readonly partial?: boolean;
  /** Rules that the route asks for by name, beside those that match. */
  readonly apply?: readonly string[] | undefined;
  /** Rules that the route goes without. */
  readonly skip?: readonly string[] | "all" | undefined;
}

/** Thrown when a rule needs something that is not there yet. One instance, as a stack trace would cost every such request. */
export const NOT_YET = new Error("The attribute is not there yet.");

class Rejected {
  constructor(readonly reason: unknown) {}
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === "function";
}

export interface Mount<Req> {
  readonly engine: Engine;
  readonly framework: Framework<Req>;
  readonly options: MountOptions<Req>;
}

/** A request's attributes, each worked out only if a rule asks. */
export class RequestSubject<Req> implements Subject {
  readonly method: string;
  /** After `NOT_YET`, resolves once it is worth asking again. Unset if the attribute is `missing`. */
  pending: Promise<void> | undefined;
  private knownClient: Client | undefined;
  private knownReadings: readonly Reading[] | undefined;
  private query: URLSearchParams | undefined;
  private supplied: Map<Supplied, unknown> | undefined;

  constructor(
    private readonly mount: Mount<Req>,
    readonly request: Req,
    readonly incoming: Incoming,
    readonly circumstances: Circumstances,
  ) {
    this.method = incoming.method;
  }

  client(): Client {
    if (this.knownClient) return this.knownClient;
    const { engine, framework } = this.mount;
    // Asking a framework for its setting is slow, and matters only to a forwarded request.
    const trust =
      engine.ruleSet.trust ??
      (isForwarded(this.incoming, engine.ruleSet) ? framework.trust?.(this.request) : undefined);
    this.knownClient = clientOf(this.incoming, trust, engine.ruleSet);
    if (!this.knownClient.sure && !engine.hasWarned("proxy")) {
      const advice = proxyAdvice(this.incoming, trust ?? framework.trust?.(this.request), engine.ruleSet);
      if (advice) engine.warnOnce("proxy", advice);
    }
    return this.knownClient;
  }

  readings(): readonly Reading[] {
    return (this.knownReadings ??= readingsOf(this.incoming.target));
  }

  user(): unknown {
    // Some authentication libraries say "nobody" with `false`.
    // eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing
    return this.mount.options.beforeAuth ? undefined : this.supply("user") || undefined;
  }

  value(attribute: Attribute): unknown {
    const { incoming } = this;
    const { framework } = this.mount;
    if (framework.field && isFromClient(attribute))
      return framework.field(this.request, attribute, () => this.supply("body"));
    switch (attribute.source) {
      case "host":
        return this.host();
      case "header": {
        const value = incoming.header(attribute.field);
        return value !== undefined && incoming.isRepeated(attribute.field) ? [value, ...value.split(",")] : value;
      }
      case "query":
        return formField((this.query ??= new URLSearchParams(queryText(incoming.target))), attribute);
      case "body":
        return incoming.hasBody() ? this.bodyValue(attribute) : undefined;
      case "user":
        return fieldOf(this.user(), attribute);
      case "custom":
        return fieldOf(this.supply("custom"), attribute);
      case "param":
        return fieldOf(framework.params?.(this.request), attribute);
      default:
        return undefined;
    }
  }

  private host(): unknown {
    const header = this.incoming.header("host") ?? this.incoming.header(":authority");
    const named = hostInTarget(this.incoming.target) ?? header;
    return header === undefined || normalise("host", named!) === normalise("host", header) ? named : [named, header];
  }

  private bodyValue(attribute: Attribute): unknown {
    const body = this.supply("body");
    // Text or bytes will be parsed later, by code that we cannot see.
    if (body === UNPARSED || body === undefined || typeof body === "string" || ArrayBuffer.isView(body)) {
      throw new Unreadable("unparsed", attribute.name);
    }
    return bodyField(body, attribute);
  }

  private supply(what: Supplied): unknown {
    if (this.circumstances.missing?.includes(what)) throw NOT_YET;
    const supplied = (this.supplied ??= new Map<Supplied, unknown>());
    if (supplied.has(what)) {
      const known = supplied.get(what);
      if (!(known instanceof Rejected)) return known;
      throw what === "body" ? new Unreadable("ambiguous", "the body") : known.reason;
    }
    const value = this.ask(what);
    if (!isThenable(value)) {
      supplied.set(what, value);
      return value;
    }
    this.pending = Promise.resolve(value).then(
      (resolved) => void supplied.set(what, resolved),
      (reason: unknown) => void supplied.set(what, new Rejected(reason)),
    );
    throw NOT_YET;
  }

  private ask(what: Supplied): unknown {
    const { engine, framework, options } = this.mount;
    const given = options[what];
    if (given) return given(this.request);
    if (what !== "custom") return framework[what](this.request);
    engine.warnOnce(
      "custom",
      'A rule reads custom.*, but rateLimit has no "custom" function, so the address stands in. Pass one.',
    );
    return undefined;
  }
}
