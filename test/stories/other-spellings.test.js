import { describe, expect, test } from "vitest";
import { inMemory, serve } from "../support/apps/index.js";
import { send, statusOf } from "../support/http.js";

const closed = { limit: 0, window: "1m" };
const once = { limit: 1, window: "1m" };

async function expectStatuses(port, rows) {
  for (const [line, status, options] of rows)
    expect(await statusOf(port, line, options), `${line} ${JSON.stringify(options)}`).toBe(status);
}

describe.for(inMemory)("$name", (app) => {
  test("a suffix neither dodges a rule nor earns an exemption from it", async () => {
    const rules = {
      login: { match: "/login", key: ["ip", "path"], ...once },
      users: { match: "/users/{id}", ...closed },
      app: { match: "/app/**", ...closed },
    };
    const { port } = await serve(app, { exempt: "/**/*.js", rules });
    await expectStatuses(port, [
      ["POST /login", 200],
      ...["/login.json", "/login.js", "/login.php/x", "/login.php/x.js", "/index.php/login"].map((path) => [
        `POST ${path}`,
        429,
      ]),
      ["GET /login.json", 429],
      ["GET /login.css", 200],
      ["GET /users/7.js", 429],
      ["GET /app/main.js", 200],
    ]);
  });

  test("a request is limited under the method that it asks for, and under its own", async () => {
    const rules = { remove: { match: "DELETE /item", ...closed }, add: { match: "POST /new", ...closed } };
    const { port } = await serve(app, { exempt: "GET /**", rules });
    await expectStatuses(port, [
      ["POST /item", 200],
      ...["x-http-method-override", "x-http-method", "x-method-override"].map((name) => [
        "POST /item",
        429,
        { headers: { [name]: "delete" } },
      ]),
      ["POST /item?_method=DELETE", 429],
      ["POST /new?_method=GET", 429],
      ["POST /item", 200, { body: "unparsed", headers: { "content-type": "text/plain" } }],
    ]);
    if (/^(express|koa)/i.test(app.name))
      await expectStatuses(port, [["POST /item", 429, { json: { _method: "delete" } }]]);
  });

  test("clients behind NAT64 have their own budgets", async () => {
    const { port } = await serve(app, { rules: { each: once } });
    await expectStatuses(port, [
      ["/", 200, { from: "64:ff9b::203.0.113.1" }],
      ["/", 200, { from: "64:ff9b::203.0.113.2" }],
      ["/", 429, { from: "203.0.113.1" }],
    ]);
  });

  test("a header that is left out earns no exemption or override", async () => {
    const blank = { "header.x-api-key": "" };
    const { port } = await serve(app, {
      exempt: blank,
      rules: { r: { ...closed, overrides: [{ match: blank, limit: 9 }] } },
    });
    expect(await statusOf(port, "/")).toBe(429);
  });

  test.skipIf(/gateway/i.test(app.name))("a user's own quota is the limit, if it is a whole number", async () => {
    const overrides = [{ limit: "user.quota" }, { match: { "user.plan": "pro" }, limit: 3 }];
    const { port } = await serve(app, { headers: "legacy", rules: { r: { key: "user.id", ...once, overrides } } });
    const limits = [];
    for (const [id, quota] of [7, "8", 2.5, -1, null, [9]].entries())
      limits.push((await send(port, "/", { user: { id, plan: "pro", quota } })).headers["x-ratelimit-limit"]);
    expect(limits).toEqual(["7", "8", "3", "3", "3", "3"]);
  });
});
