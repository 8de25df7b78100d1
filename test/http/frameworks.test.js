import { connect } from "node:net";
import { Controller, Get, UseGuards } from "@nestjs/common";
import { APP_GUARD } from "@nestjs/core";
import Fastify from "fastify";
import { Hono } from "hono";
import Koa from "koa";
import { describe, expect, test } from "vitest";
import { rateLimit as fastifyPlugin } from "../../src/adapters/fastify.ts";
import { rateLimit as wrap } from "../../src/adapters/fetch.ts";
import { rateLimit as honoMiddleware } from "../../src/adapters/hono.ts";
import { rateLimit as koaMiddleware } from "../../src/adapters/koa.ts";
import { InjectLimiter, RateLimit, RateLimitGuard, RateLimitModule, SkipRateLimit } from "../../src/adapters/nestjs.ts";
import { listenFastify } from "../support/apps/fastify.js";
import { authGuard, decorate, listenNest } from "../support/apps/nestjs.js";
import { listen, LOOPBACK, open, send, statusOf } from "../support/http.js";
import { deferred, testLimiter, times } from "../support/limiter.js";

const once = { limit: 1, window: "1m" };
const rules = { all: { limit: 3, window: "1m" }, named: { ...once, manual: true } };
const ok = async () => "ok";
const statuses = (port, path, count, options) => times(count, () => statusOf(port, path, options));

describe("Fastify", () => {
  test("a route names its rules in its config, or opts out, also when the plugin is not awaited", async () => {
    const app = Fastify().register(fastifyPlugin, { limiter: testLimiter({ rules }).limiter });
    app.get("/named", { config: { rateLimit: ["named"] } }, ok).get("/free", { config: { rateLimit: false } }, ok);
    const port = await listenFastify(app);
    expect(await statuses(port, "/named", 2)).toEqual([200, 429]);
    expect(await statuses(port, "/missing", 3)).toEqual([404, 404, 429]);
    expect(await statuses(port, "/free", 1)).toEqual([200]);
  });

  test("a wrong name or a limit in a route's config stops the app from starting", async () => {
    const app = await Fastify().register(fastifyPlugin, { rules });
    expect(() => app.get("/a", { config: { rateLimit: "naemd" } }, ok)).toThrow('"named"');
    expect(() => app.get("/b", { config: { rateLimit: { max: 3 } } }, ok)).toThrow("rule names");
    await expect(Fastify().register(fastifyPlugin, { max: 3 }).ready()).rejects.toThrow('"limit"');
  });

  test("a denial comes before the body is read", async () => {
    const port = await listenFastify(Fastify().register(fastifyPlugin, { limit: 0, window: "1m" }).post("/", ok));
    const socket = connect(port, LOOPBACK).setEncoding("utf8");
    socket.write("POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 100\r\n\r\n");
    for await (const reply of socket) return expect(reply).toMatch(/^HTTP\/1.1 429/);
  });

  test("a body rule runs before a password check in a route's own hook, and works under inject", async () => {
    const app = await Fastify().register(fastifyPlugin, { ...once, key: "body.name", count: "failures" });
    app.post("/", { preValidation: (request, reply) => void reply.code(401).send() }, ok);
    expect(
      await times(2, async () => (await app.inject({ method: "POST", url: "/", payload: { name: "ann" } })).statusCode),
    ).toEqual([401, 429]);
  });

  test("a beforeAuth mount counts what an onRequest hook rejects, though a body rule matches too", async () => {
    const { limiter } = testLimiter({ rules: { once, phone: { ...once, key: "body.phone" } } });
    const app = await Fastify().register(fastifyPlugin, { limiter, beforeAuth: true });
    app.addHook("onRequest", (request, reply) => void reply.code(401).send()).post("/", ok);
    expect(await statuses(await listenFastify(app), "POST /", 2, { json: { phone: 1 } })).toEqual([401, 429]);
  });

  test("a thrown 401 is a failure, though the error handler redirects", async () => {
    const app = await Fastify().register(fastifyPlugin, { ...once, count: "failures" });
    app.setErrorHandler((error, request, reply) => reply.redirect("/login"));
    app.get("/", () => Promise.reject(Object.assign(new Error("No."), { statusCode: 401 })));
    expect(await statuses(await listenFastify(app), "/", 2)).toEqual([302, 429]);
  });

  test.for([
    ["returns nothing ends its lease", () => undefined, true],
    ["awaits its reply does not", (reply) => reply, false],
  ])("after a hang-up, a handler that %s", async ([, result, freed]) => {
    const { limiter } = testLimiter({ rules: { leases: { key: [], algorithm: "concurrency", limit: 1 } } });
    const app = await Fastify().register(fastifyPlugin, { limiter });
    const left = deferred();
    app.get("/", async (request, reply) => {
      client.hangUp();
      await new Promise((resolve) => reply.raw.on("close", resolve));
      setImmediate(left.resolve);
      return result(reply);
    });
    const client = open(await listenFastify(app), "/");
    await left.promise;
    expect((await limiter.peek("leases")).allowed).toBe(freed);
  });

  test("onDenied answers", async () => {
    const onDenied = (request, reply, { rule }) => reply.send(`Denied by ${rule}`);
    const app = Fastify().register(fastifyPlugin, { limiter: { limit: 0, window: "1m" }, onDenied });
    expect(await send(await listenFastify(app), "/")).toMatchObject({ status: 429, body: "Denied by default" });
  });
});

describe("Koa", () => {
  const throws = (ctx) => ctx.throw(401);

  test("a thrown error counts by its status, whatever is made of it, and keeps the headers", async () => {
    const answer200 = (ctx, next) => next().catch(() => (ctx.body = { failed: true }));
    const limit = () => koaMiddleware({ ...once, count: "failures" });
    expect(await statuses(await listen(new Koa().use(answer200).use(limit()).use(throws).callback()), "/", 2)).toEqual([
      200, 429,
    ]);
    expect((await send(await listen(new Koa().use(limit()).use(throws).callback()), "/")).headers.ratelimit).toMatch(
      "r=0",
    );
  });

  test.for([
    [{ proxy: true, maxIpsCount: 1 }, 404],
    [{ proxy: true }, 429],
  ])("%j is followed only if it is bounded", async ([settings, second]) => {
    const port = await listen(new Koa(settings).use(koaMiddleware(once)).callback());
    expect(await times(2, (i) => statusOf(port, "/", { from: `203.0.113.${i}` }))).toEqual([404, second]);
  });

  test("onDenied sets the body", async () => {
    const app = new Koa().use(
      koaMiddleware({ limit: 0, window: "1m" }, { onDenied: (ctx) => (ctx.body = "<p>Later</p>") }),
    );
    expect(await send(await listen(app.callback()), "/")).toMatchObject({ status: 429, body: "<p>Later</p>" });
  });
});

describe("Hono and fetch handlers", () => {
  const request = (init) => new Request("https://app.example/a", init);
  const ip = () => "203.0.113.1";

  test("with no address, a rule on ip is a set-up error, and one on a header is not", async () => {
    await expect(wrap(once, () => new Response())(request())).rejects.toMatchObject({ code: "TG_NO_ADDRESS" });
    const byKey = wrap({ ...once, key: ["host", "header.x-key"] }, () => new Response());
    expect(await times(2, async () => (await byKey(request({ headers: { "x-key": "a" } }))).status)).toEqual([
      200, 429,
    ]);
    const app = new Hono().onError((error, c) => c.text(error.code, 500)).use(honoMiddleware(once));
    expect(await (await app.request("/")).text()).toBe("TG_NO_ADDRESS");
  });

  test("a redirect gets the headers, and onDenied may give the response", async () => {
    const handler = wrap(once, () => Response.redirect("https://app.example/b"), {
      ip,
      onDenied: () => new Response("Later"),
    });
    const reused = request();
    const [first, second] = await times(2, () => handler(reused));
    expect([first.status, first.headers.get("ratelimit")]).toEqual([302, '"default";r=0;t=60']);
    expect([second.status, await second.text(), second.headers.get("retry-after")]).toEqual([429, "Later", "60"]);
    const app = new Hono().use(honoMiddleware({ limit: 0, window: "1m" }, { ip, onDenied: (c) => c.text("Later") }));
    expect((await app.request("/")).status).toBe(429);
  });

  test("the handler can read a body that the limiter has read, and a malformed one is a 400", async () => {
    const handler = wrap({ ...once, key: "body.a" }, async (given) => new Response(await given.text()), {
      body: (copy) => copy.json(),
    });
    expect(await (await handler(request({ method: "POST", body: '{"a":1}' }))).text()).toBe('{"a":1}');
    expect((await handler(request({ method: "POST", body: "{" }))).status).toBe(400);
  });
});

describe("NestJS", () => {
  function controller(onClass, onMethods) {
    class Routes {
      constructor(limiter) {
        this.limiter = limiter;
      }
      a() {}
      b() {}
      peek() {
        return this.limiter.peek("all", "127.0.0.1", { cost: 0 });
      }
    }
    InjectLimiter()(Routes, undefined, 0);
    const decorators = (name) => [Get(name), ...(onMethods[name] ?? [])];
    return decorate(Routes, [Controller(), ...onClass], {
      a: decorators("a"),
      b: decorators("b"),
      peek: decorators("peek"),
    });
  }

  test("decorators apply and skip rules, and the limiter is injectable", async () => {
    const module = RateLimitModule.forRootAsync({
      useFactory: async () => ({ limiter: testLimiter({ rules }).limiter }),
    });
    const routes = controller([], { a: [RateLimit("named")], b: [SkipRateLimit("all")], peek: [SkipRateLimit()] });
    const { port } = await listenNest({ imports: [module], controllers: [routes] });
    expect(await statuses(port, "/a", 2)).toEqual([200, 429]);
    expect(await statuses(port, "/b", 4)).toEqual([200, 200, 200, 200]);
    expect((await send(port, "/peek")).json.remaining).toBe(2);
  });

  test("with guardAll off, the guard limits only where it is used", async () => {
    const module = RateLimitModule.forRoot({ ...once, key: "user.id" }, { guardAll: false });
    const { port } = await listenNest({
      imports: [module],
      controllers: [controller([], { a: [UseGuards(authGuard, RateLimitGuard)] })],
    });
    expect(await times(3, (i) => statusOf(port, "/a", { user: { id: i % 2 } }))).toEqual([200, 200, 429]);
    expect(await statuses(port, "/b", 2)).toEqual([200, 200]);
  });

  test("requests that a global auth guard rejects count too, and the cost may read the user", async () => {
    const providers = [{ provide: APP_GUARD, useValue: authGuard }];
    const serve = async (options) =>
      (await listenNest({ imports: [RateLimitModule.forRoot(options)], providers, controllers: [controller([], {})] }))
        .port;
    expect(await statuses(await serve(once), "/a", 2, { user: { rejected: true } })).toEqual([401, 429]);
    expect(
      await statuses(await serve({ limiter: once, cost: ({ user }) => user.cost }), "/a", 1, { user: { cost: 2 } }),
    ).toEqual([429]);
  });

  test("a wrong name in a decorator stops the app from starting", async () => {
    const metadata = {
      imports: [RateLimitModule.forRoot({ rules })],
      controllers: [controller([RateLimit("naemd")], {})],
    };
    await expect(listenNest(metadata)).rejects.toThrow('"named"');
  });
});
