import { describe, expect, test } from "vitest";
import { inMemory, serve } from "../support/apps/index.js";
import { open, send, statusOf } from "../support/http.js";
import { eventsOf, times } from "../support/limiter.js";

const address = { limit: 2, window: "1m" };
const trial = { limit: 1, window: "1m", mode: "shadow" };
const IRREGULAR = `/${"a//b;c/x%2e/y%2f..%2fd/".repeat(600)}`;

const fails = () => {
  throw new Error("Out of order.");
};
const rejects = async () => fails();

/** Each is sent three times, so that the rule on the address denies the last. */
const REQUESTS = [
  ["/a", { user: { id: "ann" } }],
  ["/a", { user: { rejected: true } }],
  ["POST /a", { json: { name: "ann" }, user: { rejected: true } }],
  ["POST /a?name=1&name=2", { json: { name: ["a", "b"] }, user: { id: ["a", "b"] } }],
  ["POST /a", { body: "text", headers: { "content-type": "text/plain", "x-name": ["a", "b"] } }],
  ["POST /a", { form: "name=1&name=2" }],
  [IRREGULAR, {}],
];

/** Each is a shadow rule's settings, and the adapter's options. */
const SHADOWS = [
  ["the user", { key: "user.id" }],
  ["the body", { key: "body.name" }],
  ["a query and a header", { key: ["query.name", "header.x-name"] }],
  ["the path", { match: "/:page", except: "/health", key: ["path", "param.page"] }],
  ["matchers", { match: { "body.name": "ann" }, overrides: [{ match: { "user.id": "ann" }, limit: 5 }] }],
  ["a lease", { algorithm: "concurrency", window: undefined }],
  ["a user function that throws", { key: "user.id" }, { user: fails }],
  ["a custom function that rejects", { except: { "custom.a": 1 } }, { custom: rejects }],
  ["a body function that throws", { key: "body.name" }, { body: fails }],
  ["a body function that rejects", { key: "body.name" }, { body: rejects }],
  ["a cost function that throws", {}, { cost: (request, rule) => (rule === "trial" ? fails() : undefined) }],
];

/** All that clients see of an app under these rules. */
async function answers(app, config, options) {
  const { port } = await serve(app, config, { options });
  return times(REQUESTS.length * 3, async (i) => {
    const client = Math.floor(i / 3);
    const [line, request] = REQUESTS[client];
    const { status, headers, body } = await send(port, line, { ...request, from: `203.0.113.${client}` });
    return { client, status, body, headers: { ...headers, date: undefined } };
  });
}

describe.for(inMemory)("$name", (app) => {
  test.for(SHADOWS)("a shadow rule on %s changes no answer", async ([, settings, options]) => {
    for (const rules of [{}, { address }]) {
      const without = await answers(app, { rules }, options);
      expect(await answers(app, { rules: { trial: { ...trial, ...settings }, ...rules } }, options)).toEqual(without);
    }
  });

  test("an exemption that cannot be weighed fails no request for a shadow rule's sake", async () => {
    const config = { exempt: ["/health", { "user.id": "ann" }], rules: { trial } };
    const { port } = await serve(app, config, { options: { user: rejects } });
    expect([await statusOf(port, "/a"), await statusOf(port, IRREGULAR)]).toEqual([200, 200]);
  });

  test("an enforced rule that needs the path still refuses one with too many readings", async () => {
    for (const config of [{ rules: { r: { ...address, match: "/a" } } }, { exempt: "/health", rules: { address } }])
      expect(await statusOf((await serve(app, config)).port, IRREGULAR)).toBe(414);
  });

  test("a shadow rule that reads more than the enforced ones still counts", async () => {
    const key = app.hasNoUser ? ["body.name"] : ["body.name", "user.id"];
    const { port, limiter } = await serve(app, { rules: { address, trial: { ...trial, key } } });
    const wouldDeny = eventsOf(limiter, "shadowDenied");
    const post = () => statusOf(port, "POST /a", { json: { name: "ann" }, user: { id: 7 } });
    expect(await times(3, post)).toEqual([200, 200, 429]);
    expect(wouldDeny.map((event) => Object.values(event.unmaskedKey()))).toEqual([["ann", "7"].slice(0, key.length)]);
  });

  test("a denial waits for nothing that only a shadow rule reads", async () => {
    const never = () => new Promise(() => {});
    const rules = { trial: { ...trial, key: ["body.name", "custom.a"] }, closed: { ...address, limit: 0 } };
    const { port } = await serve(app, { rules }, { options: { body: never, custom: never } });
    // No parser takes this type, and the body never comes.
    const headers = {
      "content-type": app.hasNoUser ? "application/json" : "text/plain",
      "content-length": app.name === "NestJS on Fastify" ? 0 : 9,
    };
    const client = open(port, "POST /a", { headers });
    expect((await client.response).statusCode).toBe(429);
    client.hangUp();
  });
});
