import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { WebSocket } from "ws";
import { rateLimit } from "../../src/adapters/node.ts";
import { listen, LOOPBACK, send } from "../support/http.js";
import { deferred, testLimiter, times } from "../support/limiter.js";
import { ROOT } from "../support/process.js";

/** Imports the example under a heading of docs/frameworks.md, on the sources and a free loopback port. */
async function recipe(heading) {
  const section = readFileSync(join(ROOT, "docs/frameworks.md"), "utf8").split(`## ${heading}\n`)[1];
  const source = /```js\n([^]*?)```/
    .exec(section)[1]
    .replace('"tidegate"', '"../../src/index.ts"')
    .replace(/"tidegate\/(\w+)"/, '"../../src/adapters/$1.ts"')
    .replace(/const server = (.*)3000/, `export const server = $10, "${LOOPBACK}"`);
  mkdirSync(join(ROOT, ".scratch"), { recursive: true });
  const folder = mkdtempSync(join(ROOT, ".scratch", "recipe-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "recipe.js"), source);
  const { server, ...exported } = await import(join(folder, "recipe.js"));
  if (!server) return exported;
  onTestFinished(() => void server.close());
  if (!server.listening) await once(server, "listening");
  return { port: server.address().port };
}

/** Resolves to the open socket, or to the response that refused it. */
function handshake(port) {
  const socket = new WebSocket(`ws://${LOOPBACK}:${port}/chat`).on("error", () => {});
  onTestFinished(() => socket.terminate());
  return new Promise((resolve) => {
    socket.once("open", () => resolve(socket)).once("unexpected-response", (_request, response) => resolve(response));
  });
}

test("Next.js: the route handler counts wrong passwords, whatever address they claim", async () => {
  const { POST } = await recipe("Next.js");
  const logIn = async (password, i) => {
    const headers = { "x-forwarded-for": `192.0.2.${i}, 203.0.113.1` };
    const body = JSON.stringify({ password });
    return (await POST(new Request("http://app.example/api/login", { method: "POST", headers, body }))).status;
  };
  expect(await times(6, (i) => logIn("open sesame", i))).toEqual(Array(6).fill(204));
  expect(await times(6, (i) => logIn("guess", i))).toEqual([401, 401, 401, 401, 401, 429]);
});

test("GraphQL: each alias of a field is charged", async () => {
  const { port } = await recipe("GraphQL");
  const query = '{ a: search(text: "a") b: search(text: "b") c: search(text: "c") }';
  expect((await send(port, "POST /graphql", { json: { query } })).json).toMatchObject({
    data: { a: "Results for a", b: "Results for b", c: null },
    errors: [{ path: ["c"], extensions: { retryAfterMs: expect.any(Number) } }],
  });
});

test("WebSockets: a lease lasts until its socket closes, and messages are limited", async () => {
  const { port } = await recipe("WebSockets");
  const [first, second, third] = await times(3, () => handshake(port));
  expect([first.readyState, second.readyState, third.statusCode]).toEqual([WebSocket.OPEN, WebSocket.OPEN, 429]);
  expect(third.headers).toMatchObject({ connection: "close", ratelimit: expect.stringContaining('"sockets";r=0') });
  expect(JSON.parse(await text(third))).toMatchObject({ code: 429, rule: "sockets" });

  for (let i = 0; i < 21; i++) first.send("hello");
  expect((await once(first, "close"))[0]).toBe(1008);
  await vi.waitFor(async () => expect((await handshake(port)).readyState).toBe(WebSocket.OPEN), 5000);
  expect((await handshake(port)).statusCode).toBe(429);
});

const UPGRADE = "GET /chat HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

test("a client that resets while its handshake is decided holds no lease", async () => {
  const { limiter } = testLimiter({ rules: { sockets: { key: "user.id", algorithm: "concurrency", limit: 1 } } });
  const [asked, closed] = [deferred(), deferred()];
  const guard = rateLimit(limiter, { user: () => (asked.resolve(), closed.promise.then(() => ({ id: "ann" }))) });
  const server = createServer().on("upgrade", (request, socket) => {
    socket.once("close", closed.resolve).resume();
    guard.upgrade(request, () => socket.end("passed"));
  });
  const port = await listen(server);
  const leaving = connect(port, LOOPBACK);
  leaving.write(UPGRADE);
  await asked.promise;
  leaving.resetAndDestroy();
  await closed.promise;
  const staying = connect(port, LOOPBACK);
  staying.write(UPGRADE);
  expect(await text(staying)).toBe("passed");
});

test("a denied handshake behind an unanswered request only closes its connection", async () => {
  const guard = rateLimit(testLimiter({ rules: { none: { limit: 0, window: "1m" } } }).limiter);
  const server = createServer(() => {}).on("upgrade", (request, socket) => {
    guard.upgrade(request, () => socket.end("passed"));
  });
  const socket = connect(await listen(server), LOOPBACK);
  socket.write(`GET / HTTP/1.1\r\nHost: x\r\n\r\n${UPGRADE}`);
  expect(await text(socket)).toBe("");
});
