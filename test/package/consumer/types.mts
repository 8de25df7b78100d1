// Only compiled: the decision is typed where each framework's handlers expect it.
import { createServer } from "node:http";
import express from "express";
import Fastify from "fastify";
import { Hono } from "hono";
import { Cluster, Redis } from "ioredis";
import Koa from "koa";
import { createClient } from "redis";
import { Registry } from "prom-client";
import { adminHandler } from "tidegate/admin";
import { createLimiter } from "tidegate";
import { rateLimit as forExpress } from "tidegate/express";
import { rateLimit as forFastify } from "tidegate/fastify";
import { rateLimit as forFetch } from "tidegate/fetch";
import { rateLimit as forHono } from "tidegate/hono";
import { rateLimit as forKoa } from "tidegate/koa";
import { rateLimit as forNode } from "tidegate/node";
import { redisStore } from "tidegate/redis";

const limiter = createLimiter({
  rules: { r: { key: ["ip", "body.name"], match: { "user.plan": "pro" }, limit: 1, window: "1m" } },
});
// @ts-expect-error: no such setting
createLimiter({ rules: { r: { max: 1, window: "1m" } } });
// @ts-expect-error: no such attribute
createLimiter({ rules: { r: { key: "address", limit: 1, window: "1m" } } });
for (const client of [new Redis(), new Cluster([]), createClient()]) redisStore(client);

express().get("/:id", forExpress(limiter), (req, res) =>
  res.json([req.params.id satisfies string, req.rateLimit.remaining satisfies number]),
);
Fastify()
  .register(forFastify, { limiter, user: (request) => request.headers.from })
  .register(forFastify, { limit: 1, window: "1m" })
  .get("/", { config: { rateLimit: ["r"] } }, (request) => request.rateLimit.remaining satisfies number);
new Koa().use(forKoa(limiter)).use((ctx) => ctx.state.rateLimit.remaining satisfies number);
new Hono().use(forHono(limiter)).get("/", (c) => c.json(c.get("rateLimit").remaining satisfies number));
createServer((req, res) => forNode(limiter)(req, res, () => req.rateLimit.remaining satisfies number));
forFetch(
  limiter,
  (request, info: { address: string }) => Response.json([request.rateLimit.remaining satisfies number, info]),
  {
    ip: (request, info) => info.address,
  },
) satisfies (request: Request, info: { address: string }) => Promise<Response>;
express().use("/admin", adminHandler(limiter, { registry: new Registry() }));
