import { createRequire } from "node:module";
import { json } from "node:stream/consumers";
import { expect, test } from "vitest";
import { rateLimit } from "../../src/adapters/node.ts";
import { listen, statusOf } from "../support/http.js";
import { testLimiter, times } from "../support/limiter.js";

const once = { limit: 1, window: "1m" };

test("with the memory store and no async function, a request is decided in the same turn", async () => {
  const key = ["user.id", "body.name"];
  const { limiter } = testLimiter({ rules: { r: { ...once, key }, s: { ...once, key: "custom.a", mode: "shadow" } } });
  const guard = rateLimit(limiter, { user: () => ({ id: 1 }), custom: () => ({ a: 1 }), body: () => ({ name: "a" }) });
  const port = await listen((request, response) => {
    guard(request, response, () => response.end(String(request.rateLimit.rules.length)));
    if (!response.writableEnded) response.writeHead(500).end();
  });
  expect(await times(2, () => statusOf(port, "POST /", { json: {} }))).toEqual([200, 429]);
});

test("a body that an earlier mount read for a shadow rule is there for a later one", async () => {
  const rules = { trial: { ...once, key: "body.name", mode: "shadow" }, r: { ...once, key: ["user.id", "body.name"] } };
  const { limiter } = testLimiter({ rules });
  const early = rateLimit(limiter, { body: json, beforeAuth: true });
  const late = rateLimit(limiter, { body: json });
  const port = await listen((request, response) =>
    early(request, response, () => late(request, response, () => response.end())),
  );
  expect(await times(2, () => statusOf(port, "POST /", { json: { name: "ann" } }))).toEqual([200, 429]);
});

test("an adapter from another copy of the package matches wildcard routes", async () => {
  const { limiter } = testLimiter({ rules: { r: { ...once, match: "/users/:id/**" } } });
  const guard = createRequire(import.meta.url)("tidegate/node").rateLimit(limiter);
  const port = await listen((request, response) => guard(request, response, () => response.end()));
  expect(await times(2, () => statusOf(port, "/users/7/a/b"))).toEqual([200, 429]);
});
