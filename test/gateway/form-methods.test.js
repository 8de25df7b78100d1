import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { createLimiter } from "../../src/index.ts";
import { proxyTo } from "../support/apps/gateway.js";
import { listen, statusOf } from "../support/http.js";

async function gatewayWith(rules) {
  const received = [];
  const upstream = await listen(async (request, response) => {
    received.push(await text(request));
    response.end();
  });
  const { port } = await proxyTo(upstream, createLimiter({ rules }));
  return { received, post: (options) => statusOf(port, "POST /item", options) };
}

const upload = (...parts) => ({
  headers: { "content-type": "multipart/form-data; boundary=b" },
  body: `${parts.map(([name, value]) => `--b\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n${value}\r\n`).join("")}--b--\r\n`,
});
const LONG = "x".repeat(600_000);
const remove = { match: "DELETE /item", limit: 0, window: "1m" };

test.for([
  ["a form", { form: "a=1&_method=delete" }],
  ["an escaped name", { form: "%5Fmethod=DELETE" }],
  ["a second field", { form: "_method=put&_method=delete" }],
  ["the end of a form that is too long to read", { form: `a=${LONG}&_method=delete` }],
  ["an upload", upload(["_method", "delete"], ["file", LONG])],
])("DELETE is limited when _method names it in %s", async ([, options]) => {
  const { post, received } = await gatewayWith({ remove });
  expect(await post(options)).toBe(429);
  expect(received).toEqual([]);
});

test.for([
  ["a form", { form: "a=delete" }],
  ["a form for another method", { form: "_method=put" }],
  ["a long upload", upload(["file", LONG])],
])("%s passes, whole", async ([, options]) => {
  const { post, received } = await gatewayWith({ remove });
  expect(await post(options)).toBe(200);
  expect(received).toEqual([options.form ?? options.body]);
});

test("a form that was read for its method still gives its fields", async () => {
  const { post, received } = await gatewayWith({ remove: { ...remove, key: "body.id", limit: 1 } });
  const statuses = [];
  for (const id of [1, 1, 2]) statuses.push(await post({ form: `_method=delete&id=${id}` }));
  expect(statuses).toEqual([200, 429, 200]);
  expect(received).toEqual(["_method=delete&id=1", "_method=delete&id=2"]);
});
