import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { storesAtRest } from "./store-calls.js";

export const LOOPBACK = "127.0.0.1";

/** Serves a request listener or a server on a free loopback port until the test ends. */
export async function listen(app, where = { port: 0, host: LOOPBACK }) {
  const server = app instanceof net.Server ? app : http.createServer(app);
  await once(server.listen(where), "listening");
  onTestFinished(() => {
    server.closeAllConnections?.();
    server.close();
  });
  return server.address().port;
}

export async function freePort() {
  const server = net.createServer();
  await once(server.listen(0, LOOPBACK), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Starts a request such as "POST /login". `from` goes into X-Forwarded-For, and `user` into X-User. */
export function open(port, line, { from, user, json, form, body, headers, ...rest } = {}) {
  const [method, path] = line.includes(" ") ? line.split(" ") : ["GET", line];
  const content = json ? JSON.stringify(json) : (form ?? body);
  const request = http.request({
    host: LOOPBACK,
    port,
    method,
    path,
    agent: false,
    headers: {
      ...(from && { "x-forwarded-for": from }),
      ...(user && { "x-user": JSON.stringify(user) }),
      ...(json && { "content-type": "application/json" }),
      ...(form && { "content-type": "application/x-www-form-urlencoded" }),
      ...(content && { "content-length": Buffer.byteLength(content) }),
      ...headers,
    },
    ...rest,
  });
  const response = once(request, "response").then(([message]) => message);
  response.catch(() => {});
  request.end(content);
  return {
    response,
    hangUp: () => request.on("error", () => {}).destroy(),
    reset: () => request.on("error", () => {}).socket.resetAndDestroy(),
  };
}

export async function send(port, line, options) {
  const message = await open(port, line, options).response;
  const body = await text(message);
  await storesAtRest();
  return {
    status: message.statusCode,
    headers: message.headers,
    rawHeaders: message.rawHeaders,
    body,
    get json() {
      return JSON.parse(body);
    },
  };
}

export async function statusOf(port, line, options) {
  return (await send(port, line, options)).status;
}

/** Sends a request line that no client library would, and returns the whole reply. */
export async function sendRaw(port, line, headers = []) {
  const socket = net.connect(port, LOOPBACK);
  socket.write([`${line} HTTP/1.1`, "Host: x", "Connection: close", ...headers, "", ""].join("\r\n"), "latin1");
  const reply = await text(socket);
  return { status: Number(reply.split(" ")[1]), reply };
}
