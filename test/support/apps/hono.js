import { Readable } from "node:stream";
import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { HTTPException } from "hono/http-exception";
import { rateLimit as wrap } from "../../../src/adapters/fetch.ts";
import { rateLimit } from "../../../src/adapters/hono.ts";
import { listen } from "../http.js";
import { CORS, ROUTES, signIn } from "./app.js";

function parse(request, type = "") {
  if (type.includes("json")) return request.json();
  return type.includes("urlencoded") ? request.formData() : undefined;
}

async function respond(handler, { incoming }, route, decision) {
  const {
    status = 200,
    stream,
    location,
  } = await handler({
    route,
    path: incoming.url,
    headers: incoming.headers,
    decision,
  });
  return new Response(stream ? Readable.toWeb(stream) : "done", { status, headers: location && { location } });
}

const serveFetch = (handler, errorHandler) => listen(getRequestListener(handler, { errorHandler }));

export const hono = {
  name: "Hono",
  column: "hono",
  serve({ limiter, options, mountTwice, routes, handler }) {
    const app = new Hono().onError((error) => new HTTPException(error.status ?? 500).getResponse());
    app.use(async (c, next) => (await next(), c.header(...CORS)));
    if (mountTwice) app.use(rateLimit(limiter, { beforeAuth: true }));
    app.use((c, next) => {
      c.set("user", signIn(c.req.header("x-user")));
      return c.get("user")?.rejected ? c.text("", 401) : next();
    });
    app.use(rateLimit(limiter, { body: (c) => parse(c.req, c.req.header("content-type")), ...options }));
    for (const [method, pattern, route] of routes ? ROUTES : [["all", "*"]]) {
      app[method](pattern, (c) => respond(handler, c.env, route, c.get("rateLimit")));
    }
    return serveFetch(app.fetch);
  },
};

export const fetchHandler = {
  name: "a fetch handler",
  joinsHeaders: true,
  routesLike: ["hono"],
  serve({ limiter, options, mountTwice, handler }) {
    const ip = (request, { incoming }) => incoming.socket.remoteAddress;
    const body = (request) => parse(request, request.headers.get("content-type") ?? undefined);
    const limited = wrap(limiter, (request, env) => respond(handler, env, undefined, request.rateLimit), {
      ip,
      body,
      ...options,
    });
    const authenticated = (request, env) => {
      request.user = signIn(request.headers.get("x-user"));
      return request.user?.rejected ? new Response(null, { status: 401 }) : limited(request, env);
    };
    const app = mountTwice ? wrap(limiter, authenticated, { ip, beforeAuth: true }) : authenticated;
    const withCors = (request, env) => (env.outgoing.setHeader(...CORS), app(request, env));
    return serveFetch(withCors, (error) => new Response(null, { status: error.status ?? 500 }));
  },
};
