import { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Pool } from "undici";
import { queryText } from "../http/fields.js";
import { type Answer, Gate } from "../http/gate.js";
import type { Framework } from "../http/incoming.js";
import { NodeIncoming } from "../http/node-request.js";
import { sendRefusal, setHeaders, watchResponse } from "../http/node-response.js";
import { refusal } from "../http/refusal.js";
import type { Visit } from "../http/visit.js";
import type { Limiter } from "../limiter/limiter.js";
import { parseAddress } from "../rules/address.js";
import type { Attribute } from "../rules/attribute.js";
import { hostInTarget } from "../rules/readings.js";
import { Unreadable } from "../rules/subject.js";
import { printable } from "../text.js";
import { upstreamHeaders } from "./forwarded-headers.js";
import { formValues, headerValues, jsonValues, oneOrList } from "./loose-fields.js";
import { Relay } from "./relay.js";
import { type BodyText, RequestBody } from "./request-body.js";
import { Gateway, type GatewayOptions } from "./server.js";
import { upstreamPool } from "./upstream.js";

export interface ProxyOptions extends GatewayOptions {
  upstream: URL;
  upstreamTimeoutMs: number;
}

interface Exchange {
  readonly request: IncomingMessage;
  readonly incoming: NodeIncoming;
  readonly body: RequestBody;
}

const UNKNOWN_CODING = refusal(501, "The only transfer coding here is chunked.");
const FAILURE_LOG_INTERVAL_MS = 10_000;

/** Java and PHP put the fields of a query and of a form in one bag, so each is looked for in both. */
function fieldOf({ request, incoming, body }: Exchange, attribute: Attribute, readBody: () => unknown): unknown {
  if (attribute.source === "header") return oneOrList(headerValues(request.rawHeaders, attribute));
  const inQuery = formValues(queryText(incoming.target), attribute);
  if (!incoming.hasBody() || (attribute.source === "query" && !body.isForm)) return oneOrList(inQuery);
  const content = readBody() as BodyText;
  if (content.kind === "refused") throw new Unreadable(content.reason, attribute.name);
  return oneOrList(inQuery.concat((content.kind === "json" ? jsonValues : formValues)(content.text, attribute)));
}

const framework: Framework<Exchange> = {
  incoming: ({ incoming }) => incoming,
  user: () => undefined,
  body: ({ body }) => body.read(),
  bodyAdvice: "The gateway reads JSON and URL-encoded forms in UTF-8, and nothing compressed or multipart.",
  field: fieldOf,
};

/** Only a WebSocket is upgraded. Through any other protocol, such as h2c, requests would pass unseen. */
class ProxiedRequest extends IncomingMessage {
  declare private asksToUpgrade: boolean;

  get upgrade(): boolean {
    // Node closes a CONNECT that nobody listens for.
    if (!this.asksToUpgrade || this.method === "CONNECT") return this.asksToUpgrade;
    return (
      this.method === "GET" && /^websocket$/i.test(this.headers.upgrade ?? "") && !new NodeIncoming(this, "").hasBody()
    );
  }

  set upgrade(value: boolean) {
    this.asksToUpgrade = value;
  }
}

/** An absolute-form target asks a proxy to go elsewhere. Ours goes to the upstream, and does not pass the request to do so on. */
function originForm(target: string): string {
  const rest = target.replace(/^[a-z][a-z\d+.-]*:\/\/[^/?#\\]*/i, "");
  return rest === target || rest.startsWith("/") ? rest : `/${rest}`;
}

/** A reverse proxy to one upstream. */
export class ReverseProxy extends Gateway<Exchange> {
  private readonly pool: Pool;
  /** Fixed, or undici would reconnect for each new Host header. */
  private readonly servername: string;
  private failureLoggedAt = -Infinity;

  constructor(limiter: Limiter, options: ProxyOptions) {
    super(new Gate(limiter, framework, {}), options, { IncomingMessage: ProxiedRequest });
    const { upstream, upstreamTimeoutMs } = options;
    this.servername = upstream.hostname;
    this.pool = upstreamPool(upstream, upstreamTimeoutMs);
    // The body is asked for only once it is wanted.
    this.server.on("checkContinue", (request, response) => {
      this.accept(request, response);
    });
    this.server.on("upgrade", (request, socket: Socket, head) => {
      socket.on("error", () => socket.destroy()).unshift(head);
      const response = new ServerResponse(request);
      response.shouldKeepAlive = false;
      try {
        response.assignSocket(socket);
      } catch {
        // The upgrade was pipelined behind a request that is still being answered.
        socket.destroy();
        return;
      }
      socket.on("drain", () => response.emit("drain"));
      response.once("finish", () => {
        socket.destroySoon();
      });
      this.accept(request, response);
    });
  }

  override async stop(graceMs: number): Promise<void> {
    await super.stop(graceMs);
    await this.pool.destroy();
  }

  protected handle(request: IncomingMessage, response: ServerResponse): void {
    const incoming = new NodeIncoming(request, request.url!);
    if (!/^chunked$/i.test(incoming.header("transfer-encoding") ?? "chunked")) {
      sendRefusal(response, UNKNOWN_CODING);
      return;
    }
    const exchange = { request, incoming, body: new RequestBody(request, response) };
    this.decide(exchange, response, (answer, visit) => {
      if (!answer.refusal) {
        this.forward(exchange, response, answer, visit);
        return;
      }
      setHeaders(response, answer.headers);
      sendRefusal(response, answer.refusal);
      request.resume();
    });
  }

  private forward({ request, incoming, body }: Exchange, response: ServerResponse, answer: Answer, visit: Visit): void {
    const peer = incoming.peer() ?? "unknown";
    const { target } = incoming;
    const isAbsolute = !target.startsWith("/");
    watchResponse(response, visit);
    const options = {
      method: incoming.method,
      path: isAbsolute ? originForm(target) : target,
      headers: upstreamHeaders(
        request.rawHeaders,
        parseAddress(peer)?.dotted ?? peer,
        isAbsolute ? hostInTarget(target) : undefined,
      ),
      body: incoming.hasBody() ? body.forward() : null,
      upgrade: (request as ProxiedRequest).upgrade ? "websocket" : null,
      servername: this.servername,
    };
    this.pool.dispatch(options, new Relay(request, response, answer, visit, this.logFailure));
  }

  private readonly logFailure = (error: Error & { code?: string }): void => {
    if (performance.now() - this.failureLoggedAt < FAILURE_LOG_INTERVAL_MS) return;
    this.failureLoggedAt = performance.now();
    this.gate.engine.warn(`The upstream failed: ${printable(error.message || String(error.code))}`);
  };
}
