import type { IncomingMessage } from "node:http";
import { frameworkTrust } from "./client-address.js";
import type { Framework } from "./incoming.js";
import { NodeIncoming, parsedBody } from "./node-request.js";

/** What Connect-style middleware adds to a request. A bare `node:http` request has none of it. */
export interface ConnectRequest extends IncomingMessage {
  originalUrl?: string;
  body?: unknown;
  params?: unknown;
  user?: unknown;
  auth?: unknown;
  app?: { get(setting: string): unknown };
}

export const connectFramework: Framework<ConnectRequest> = {
  incoming: (request) => new NodeIncoming(request, request.originalUrl ?? request.url ?? "/"),
  user: (request) => request.user ?? request.auth,
  body: (request) => parsedBody(request, request.body),
  bodyAdvice: 'Mount the body parser, such as express.json(), before rateLimit, or pass a "body" function.',
  params: (request) => request.params,
  trust: (request) => frameworkTrust(request.app?.get("trust proxy")),
};
