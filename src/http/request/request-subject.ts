import type { Attribute, Source } from "../../rules/attribute.js";
import { type FormFields, queryText } from "../../rules/fields.js";
import { type Reading, readingsOf } from "../../rules/readings.js";
import { type RequestParts, SOURCES, type Supplied } from "../../rules/sources.js";
import type { Client, Subject } from "../../rules/subject.js";
import { Unreadable } from "../../rules/unreadable.js";
import { askedMethods } from "./asked-methods.js";
import { clientOf, DEPARTED, isForwarded, proxyAdvice } from "./client-address.js";
import type { Incoming } from "./incoming.js";
import { noteForwardedClient } from "./lone-address.js";
import type { Mount } from "./mount.js";

/** A request's attributes, each worked out only if a rule asks. */
export class RequestSubject<Req> implements Subject, RequestParts {
  readonly incoming: Incoming;
  readonly method: string;
  /** What the app has supplied so far. */
  readonly gathered: Partial<Record<Supplied, unknown>> = {};
  private knownClient: Client | undefined;
  private knownReadings: readonly Reading[] | Unreadable | undefined;
  private knownMethods: readonly string[] | undefined;
  private knownQuery: URLSearchParams | undefined;

  constructor(
    readonly mount: Mount<Req>,
    readonly request: Req,
  ) {
    this.incoming = mount.framework.incoming(request);
    this.method = this.incoming.method;
    if (mount.options.beforeAuth) this.gathered.user = undefined;
  }

  value(attribute: Attribute): unknown {
    const { source } = attribute;
    const needed = this.needed(source);
    // Until it is gathered a value is in doubt: it rules no limit out, and grants no exemption.
    if (needed && !(needed in this.gathered)) return new Unreadable("ambiguous", attribute.name);
    const supplied = needed && this.gathered[needed];
    if (supplied instanceof Unreadable) return supplied;
    const reader = this.mount.framework.readers?.[source];
    return reader ? reader(this.request, attribute, supplied) : SOURCES[source].read(this, attribute, supplied);
  }

  /** What has yet to be gathered before a source can be read. */
  lacks(source: Source): Supplied | undefined {
    const needed = this.needed(source);
    return needed && !(needed in this.gathered) ? needed : undefined;
  }

  /** Some authentication libraries say "nobody" with `false`. */
  hasUser(): boolean {
    return Boolean(this.gathered.user);
  }

  client(): Client | Unreadable {
    this.knownClient ??= this.findClient();
    return this.knownClient === DEPARTED ? new Unreadable("address", "ip") : this.knownClient;
  }

  readings(): readonly Reading[] | Unreadable {
    return (this.knownReadings ??= readingsOf(this.incoming.target));
  }

  query(): FormFields {
    return (this.knownQuery ??= new URLSearchParams(queryText(this.incoming.target)));
  }

  askedMethods(): readonly string[] {
    // Express's method-override has already swapped the method, and keeps the one that was sent.
    const { originalMethod } = this.request as { originalMethod?: string };
    return (this.knownMethods ??= askedMethods(this.incoming, this.query(), this.bodyAtHand()).concat(
      originalMethod ?? [],
    ));
  }

  params(): unknown {
    return this.mount.framework.params?.(this.request);
  }

  /** The body, if the app has parsed it anyway. A framework with its own reader would have to fetch it. */
  private bodyAtHand(): unknown {
    const { framework } = this.mount;
    return this.incoming.hasBody() && !framework.readers?.body ? framework.body(this.request) : undefined;
  }

  private needed(source: Source): Supplied | undefined {
    const isInBody = source === "query" && this.mount.framework.hasQueryInBody?.(this.request);
    const needed = isInBody ? "body" : SOURCES[source].needs;
    return needed === "body" && !this.incoming.hasBody() ? undefined : needed;
  }

  private findClient(): Client {
    const { engine, framework } = this.mount;
    const { ruleSet } = engine;
    if (framework.client) return framework.client(this.request, ruleSet.ipv6Prefix);
    // Asking a framework for its setting is slow, and matters only to a forwarded request.
    const trust = ruleSet.trust ?? (isForwarded(this.incoming, ruleSet) ? framework.trust?.(this.request) : undefined);
    const client = clientOf(this.incoming, trust, ruleSet);
    if (trust && client.sure && isForwarded(this.incoming, ruleSet)) noteForwardedClient(engine, client);
    if (!client.sure && !engine.hasWarned("proxy")) {
      const advice = proxyAdvice(this.incoming, trust ?? framework.trust?.(this.request), ruleSet);
      if (advice) engine.warnOnce("proxy", advice);
    }
    return client;
  }
}
