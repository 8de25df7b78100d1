import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { rateLimit } from "../../../src/adapters/node.ts";
import { listen } from "../http.js";
import { CORS, signIn } from "./app.js";

export function reply(response, { status = 200, stream, location }) {
  if (location) response.writeHead(status, { location });
  else response.statusCode = status;
  if (stream) pipeline(stream, response, () => {});
  else response.end("done");
}

async function readBody(request) {
  const content = await text(request);
  if (request.headers["content-type"] === "application/json") return JSON.parse(content);
  return request.headers["content-type"]?.includes("urlencoded") ? new URLSearchParams(content) : undefined;
}

export const node = {
  name: "node:http",
  routesLike: ["express4", "express5", "fastify5", "koa", "hono"],
  serve({ limiter, options, mountTwice, handler }) {
    const early = rateLimit(limiter, { beforeAuth: true });
    const guard = rateLimit(limiter, { body: readBody, ...options });
    return listen(async (request, response) => {
      response.setHeader(...CORS);
      if (mountTwice && !(await early(request, response))) return;
      request.user = signIn(request.headers["x-user"]);
      if (request.user?.rejected) return reply(response, { status: 401 });
      guard(request, response, async () => {
        try {
          reply(response, await handler({ path: request.url, headers: request.headers, decision: request.rateLimit }));
        } catch (error) {
          reply(response, { status: error.status ?? 500 });
        }
      });
    });
  },
};
