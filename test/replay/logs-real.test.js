import { once } from "node:events";
import express from "express";
import Fastify from "fastify";
import morgan from "morgan";
import pinoHttp from "pino-http";
import { expect, onTestFinished, test } from "vitest";
import { lacks } from "../../scripts/programs.js";
import { freePort, listen, LOOPBACK, open, send } from "../support/http.js";
import { readLog } from "../support/logs.js";
import { startHaproxy } from "../support/proxies.js";

const SENT = [
  { method: "GET", target: "/search?q=green%20tea&say=%22", status: 200 },
  { method: "POST", target: "/login", status: 401 },
  { method: "DELETE", target: '/a"b', status: 204 },
  { method: "GET", target: "/never", status: 0 },
];

/** An application that answers as `SENT` says, and a stream to log to. */
function application() {
  const arrivals = new EventTarget();
  const app = {
    text: "",
    write: (text) => void (app.text += text),
    unanswered: once(arrivals, "never"),
    handle(request, response) {
      const { status } = SENT.find(({ target }) => target === request.url);
      if (status === 0) arrivals.dispatchEvent(new Event("never"));
      else response.writeHead(status).end();
    },
  };
  return app;
}

async function expectLogged(format, port, app, logger = app) {
  const began = Date.now();
  for (const { method, target } of SENT.slice(0, -1)) await send(port, `${method} ${target}`);
  const last = open(port, "/never");
  await app.unanswered;
  last.reset();
  const read = () => readLog(logger.text);
  await expect.poll(async () => (await read()).requests, { timeout: 20_000 }).toBe(SENT.length);
  const { entries, files, first, last: latest } = await read();
  expect(entries).toMatchObject(SENT.map((request) => ({ ...request, peer: LOOPBACK })));
  expect(files[0].formats).toEqual([format]);
  expect(first).toBeGreaterThan(began - 2000);
  expect(latest).toBeLessThan(Date.now() + 1000);
}

test("pino-http", async () => {
  const app = application();
  const log = pinoHttp({}, app);
  const port = await listen((request, response) => {
    log(request, response);
    request.log.info("the application's own line");
    app.handle(request, response);
  });
  await expectLogged("pino-http", port, app);
});

test("Fastify", async () => {
  const app = application();
  const fastify = Fastify({ logger: { stream: app }, forceCloseConnections: true });
  fastify.all("/*", (request, reply) => {
    if (request.url === "/login") throw Object.assign(new Error("Wrong password"), { statusCode: 401 });
    app.handle(request.raw, reply.raw);
  });
  await fastify.listen({ port: 0, host: LOOPBACK });
  onTestFinished(() => fastify.close());
  await expectLogged("Fastify", fastify.server.address().port, app);
});

test.for(["combined", "common"])("morgan's %s format", async (format) => {
  const app = application();
  await expectLogged(
    "Common or Combined",
    await listen(express().use(morgan(format, { stream: app }), app.handle)),
    app,
  );
});

test.skipIf(lacks("haproxy")).for(["raw", "rfc3164", "rfc5424", "short"])("HAProxy, logging as %s", async (format) => {
  const [app, port] = [application(), await freePort()];
  const haproxy = await startHaproxy(
    port,
    `listen shop
      bind ${LOOPBACK}:${port}
      mode http
      log stdout format ${format} local0
      option httplog
      option abortonclose
      capture request header Host len 40
      timeout client 30s
      timeout connect 30s
      timeout server 30s
      server app ${LOOPBACK}:${await listen(app.handle)}`,
  );
  await expectLogged("HAProxy", port, app, haproxy);
});
