// An app that answers with how often it has served the checked client, which its limiter must agree with.
import express from "express";
import Fastify from "fastify";
import { expressRedisStore, redisClient } from "./contenders.js";
import { job, WINDOW_MS } from "./work.js";

const { contender, framework, url, limit, checkedClient } = job;
let served = 0;
const answer = (headers) => String((served += Number(headers["x-forwarded-for"] === checkedClient)));

async function tidegate(settings) {
  const [{ createLimiter }, { redisStore }] = await Promise.all([
    import("../../dist/index.mjs"),
    import("../../dist/redis.mjs"),
  ]);
  const rules = { default: { algorithm: "fixed-window", limit, window: `${WINDOW_MS}ms` } };
  return createLimiter({ ...settings, rules }, { store: url && redisStore(url, { secret: "a secret" }) });
}

const peersClient = () => redisClient(url, contender.endsWith("pipelined"));

async function expressApp() {
  const app = express();
  if (contender === "Tidegate") {
    app.use((await import("../../dist/express.mjs")).rateLimit(await tidegate()));
  } else if (contender !== "no limiter") {
    const store = url && expressRedisStore(await peersClient());
    app.use((await import("express-rate-limit")).rateLimit({ limit, windowMs: WINDOW_MS, validate: false, store }));
  }
  // An IPv6 socket on loopback sees its peers as a dual-stack listener does, as ::ffff:127.0.0.1.
  const server = app
    .get("/", (request, response) => response.send(answer(request.headers)))
    .listen(0, "::ffff:127.0.0.1");
  await new Promise((resolve) => server.once("listening", resolve));
  return server;
}

async function fastifyApp() {
  const app = Fastify({ trustProxy: "loopback" });
  if (contender === "Tidegate") {
    await app.register((await import("../../dist/fastify.mjs")).rateLimit, {
      limiter: await tidegate({ trustedProxies: ["loopback"] }),
    });
  } else if (contender !== "no limiter") {
    await app.register(import("@fastify/rate-limit"), {
      max: limit,
      timeWindow: WINDOW_MS,
      cache: 20_000,
      redis: url && (await peersClient()),
    });
  }
  await app
    .get("/", (request, reply) => void reply.send(answer(request.headers)))
    .listen({ port: 0, host: "127.0.0.1" });
  return app.server;
}

if (url) await (await redisClient(url)).flushall();
console.log(`Listening on 127.0.0.1:${(await (framework === "express" ? expressApp() : fastifyApp())).address().port}`);
