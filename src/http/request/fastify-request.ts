import type { IncomingMessage } from "node:http";
import type { Framework } from "./incoming.js";
import { NodeIncoming } from "./node-request.js";

export interface FastifyLikeRequest {
  raw: IncomingMessage & { originalUrl?: string };
  body?: unknown;
  params?: unknown;
  user?: unknown;
}

/** Fastify keeps its `trustProxy` setting to itself, so there is none to follow. */
export const fastifyFramework: Framework<FastifyLikeRequest> = {
  incoming: ({ raw }) => new NodeIncoming(raw, raw.originalUrl ?? raw.url ?? "/"),
  user: (request) => request.user,
  body: (request) => request.body,
  bodyAdvice: 'Register a parser that gives an object for that content type, or pass a "body" function.',
  params: (request) => request.params,
};
