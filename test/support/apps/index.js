import { testLimiter } from "../limiter.js";
import { answerOk } from "./app.js";
import { expressApps, mountedExpressApps } from "./express.js";
import { fastify } from "./fastify.js";
import { gateway, gatewayBefore } from "./gateway.js";
import { fetchHandler, hono } from "./hono.js";
import { koa } from "./koa.js";
import { nestApps } from "./nestjs.js";
import { node } from "./node.js";

export const apps = [node, ...expressApps, fastify, koa, hono, fetchHandler, ...nestApps, gateway];

/** Those with a router of their own, which has a column in router-paths.tsv. */
export const routedApps = [
  ...apps.filter((app) => app.column),
  ...mountedExpressApps,
  gatewayBefore(expressApps[1], () => testLimiter({ rules: {} }).limiter),
];

/** Serves an app under rules, behind a trusted proxy on loopback unless the rules say otherwise. */
export async function serve(app, config, { handler = answerOk, ...setUp } = {}) {
  const context = testLimiter({ trustedProxies: ["loopback"], ...config });
  const port = await app.serve({ limiter: context.limiter, handler, ...setUp });
  return { ...context, port };
}
