import { testLimiter } from "../limiter.js";
import { mapStore } from "../map-store.js";
import { noPostgres, postgresOnTestClock } from "../postgres.js";
import { sqliteOnLimiterClock } from "../sqlite.js";
import { watched } from "../store-calls.js";
import { answerOk } from "./app.js";
import { expressApps, mountedExpressApps } from "./express.js";
import { fastify } from "./fastify.js";
import { gateway, gatewayBefore } from "./gateway.js";
import { fetchHandler, hono } from "./hono.js";
import { koa } from "./koa.js";
import { nestApps } from "./nestjs.js";
import { node } from "./node.js";

export const inMemory = [node, ...expressApps, fastify, koa, hono, fetchHandler, ...nestApps, gateway];

const on = (name, newStore) => (app) => ({ ...app, name: `${app.name} on ${name}`, newStore });

export const apps = [
  ...inMemory,
  ...inMemory.map(on("a Map with random delays", mapStore)),
  ...[expressApps[1], fastify, gateway].map(on("SQLite", sqliteOnLimiterClock)),
  ...(noPostgres ? [] : [node, fastify].map(on("PostgreSQL", postgresOnTestClock))),
];

/** Those with a router of their own, which has a column in router-paths.tsv. */
export const routedApps = [
  ...inMemory.filter((app) => app.column),
  ...mountedExpressApps,
  gatewayBefore(expressApps[1], () => testLimiter({ rules: {} }).limiter),
];

/** Serves an app under rules, behind a trusted proxy on loopback unless the rules say otherwise. */
export async function serve(app, config, { handler = answerOk, ...setUp } = {}) {
  const context = testLimiter(
    { trustedProxies: ["loopback"], ...config },
    { store: app.newStore && watched(await app.newStore()) },
  );
  const port = await app.serve({ limiter: context.limiter, handler, ...setUp });
  return { ...context, port };
}
