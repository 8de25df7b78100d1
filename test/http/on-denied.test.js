import { dirname } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import Fastify from "fastify";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { rateLimit } from "../../src/adapters/express.ts";
import { rateLimit as fastifyPlugin } from "../../src/adapters/fastify.ts";
import { listenFastify } from "../support/apps/fastify.js";
import { listen, send } from "../support/http.js";
import { deferred, tempFile, testLimiter } from "../support/limiter.js";

const closed = () => testLimiter({ rules: { closed: { limit: 0, window: "1m" } } });
/** Longer than an onDenied gets if it shows no sign of answering. */
const SLOW_MS = 700;

describe("Express", () => {
  function serve(onDenied, { limiter } = closed()) {
    const app = express()
      .set("env", "test")
      .set("views", dirname(tempFile("page.slow", "")));
    app.engine("slow", (file, values, done) => setTimeout(done, SLOW_MS, null, "Later"));
    return listen(app.use(rateLimit(limiter, { onDenied })));
  }

  test.for([
    ["renders a slow page", (request, response) => void response.render("page.slow")],
    ["sends a file", (request, response) => void response.sendFile(tempFile("page.txt", "Later"))],
    ["awaits something slow", async (request, response) => void response.send(await sleep(SLOW_MS, "Later"))],
    [
      "pipes a slow stream",
      (request, response) => {
        const page = new PassThrough();
        page.pipe(response);
        setTimeout(() => page.end("Later"), SLOW_MS);
      },
    ],
  ])("an onDenied that %s is waited for", async ([, onDenied]) => {
    expect(await send(await serve(onDenied), "/")).toMatchObject({ status: 429, body: "Later" });
  });

  test("an answer that comes after the usual one is dropped, and the log says how to answer later", async () => {
    const [context, kept] = [closed(), deferred()];
    const port = await serve((request, response) => kept.resolve(response), context);
    expect((await send(port, "/")).json.code).toBe(429);
    const response = await kept.promise;
    expect(() => response.status(503).type("html").send("Later")).not.toThrow();
    expect(context.logs).toEqual([expect.stringContaining("Return false")]);
  });

  test("an onDenied that never settles holds the request for ten seconds", async () => {
    const called = deferred();
    const port = await serve(() => (called.resolve(), new Promise(() => {})));
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => vi.useRealTimers());
    const denied = send(port, "/");
    await called.promise;
    vi.advanceTimersByTime(10_000);
    expect((await denied).json.code).toBe(429);
  });

  test("an onDenied that rejects goes to the error handler", async () => {
    const port = await serve(() => Promise.reject(Object.assign(new Error("No page."), { status: 502 })));
    expect((await send(port, "/")).status).toBe(502);
  });
});

describe("Fastify", () => {
  const denial = async (onDenied, app = Fastify()) =>
    send(await listenFastify(app.register(fastifyPlugin, { limiter: closed().limiter, onDenied })), "/");

  test.for([
    ["text", () => "Later", "Later"],
    ["an object", () => ({ wait: true }), '{"wait":true}'],
    ["an array", () => ["Later"], '["Later"]'],
    ["a Buffer", () => Buffer.from("Later"), "Later"],
    ["a stream", async () => Readable.from(["La", "ter"]), "Later"],
    ["a web stream", () => new Blob(["Later"]).stream(), "Later"],
    ["a Response", () => new Response("Later", { status: 429 }), "Later"],
    ["a timer that answers", (request, reply) => setTimeout(() => reply.send("Later")), "Later"],
    ["its reply, unsent", (request, reply) => reply.header("x-denied", "yes"), expect.stringContaining('"code":429')],
  ])("onDenied may return %s", async ([, onDenied, body]) => {
    expect(await denial(onDenied)).toMatchObject({ status: 429, body });
  });

  test("an answer that a slow onSend hook holds up is not replaced", async () => {
    const onSend = vi.fn((request, reply, payload) => sleep(SLOW_MS, payload));
    const app = Fastify().addHook("onSend", onSend);
    expect((await denial((request, reply) => void reply.send("Later"), app)).body).toBe("Later");
    expect(onSend).toHaveBeenCalledOnce();
  });
});
