import formBody from "@fastify/formbody";
import Fastify from "fastify";
import { onTestFinished } from "vitest";
import { rateLimit } from "../../../src/adapters/fastify.ts";
import { LOOPBACK } from "../http.js";
import { CORS, ROUTES, signIn } from "./app.js";

export async function listenFastify(app) {
  await app.listen({ port: 0, host: LOOPBACK });
  onTestFinished(() => (app.server.closeAllConnections(), app.close()));
  return app.server.address().port;
}

export const fastify = {
  name: "Fastify",
  column: "fastify5",
  async serve({ limiter, options, mountTwice, routes, handler }) {
    const app = Fastify().register(formBody);
    app.addHook("onRequest", async (request, reply) => void reply.header(...CORS));
    if (mountTwice) await app.register(rateLimit, { limiter, beforeAuth: true });
    await app.register(rateLimit, { limiter, ...options });
    const preHandler = async (request, reply) => {
      request.user = signIn(request.headers["x-user"]);
      if (request.user?.rejected) return reply.code(401).send();
    };
    for (const [method, pattern, route] of routes ? ROUTES : [["all", "/*"]]) {
      app[method](pattern, { preHandler }, async (request, reply) => {
        const {
          status = 200,
          stream,
          location,
        } = await handler({
          route,
          path: request.url,
          headers: request.headers,
          decision: request.rateLimit,
        });
        reply.code(status).headers(location ? { location } : {});
        return stream ?? "done";
      });
    }
    return listenFastify(app);
  },
};
