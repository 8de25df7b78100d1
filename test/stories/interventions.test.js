import { describe, expect, test } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { send, statusOf } from "../support/http.js";
import { HOUR, MINUTE, tally, times } from "../support/limiter.js";

const api = { match: "/api/**", limit: 3, window: "1d" };
const hour = { for: "1h" };

describe.for(apps)("$name", (app) => {
  test("a blocked range is denied on every route but the exempt, spends nothing, and is free on time", async () => {
    const { port, limiter, time } = await serve(app, { exempt: "/health", rules: { api } });
    await limiter.block({ ip: "203.0.113.0/24" }, hour);
    await limiter.block({ ip: "203.0.113.9" }, { for: "10m" });
    time.now += MINUTE;
    const from = "203.0.113.9";
    const denied = await send(port, "/api/a", { from });
    expect([denied.status, denied.headers["retry-after"], denied.headers.ratelimit]).toEqual([429, "3540", undefined]);
    expect(denied.json).toMatchObject({ rule: "(block)", retryAfter: 3540 });
    expect([
      await statusOf(port, "/other", { from }),
      await statusOf(port, "/other", { from: "::ffff:203.0.113.200" }),
      await statusOf(port, "/health", { from }),
      await statusOf(port, "/api/a", { from: "203.0.114.1" }),
    ]).toEqual([429, 429, 200, 200]);
    time.now += HOUR - MINUTE - 1;
    expect(await statusOf(port, "/api/a", { from })).toBe(429);
    time.now += 1;
    expect(tally(await times(4, () => statusOf(port, "/api/a", { from })))).toEqual({ 200: 3, 429: 1 });
  });

  test("a blocked token stays blocked in other spellings, and a blocked route by other paths", async () => {
    const { port, limiter } = await serve(app, { rules: { api: { ...api, limit: 99 } } });
    await limiter.block({ "header.authorization": "Bearer s3cret", "query.v": [1, 2] }, hour);
    await limiter.block({ method: "POST", path: "/api/export/**", "header.user-agent": "*bot*" }, hour);
    const withToken = (line, authorization) => statusOf(port, line, { headers: { authorization } });
    const asAgent = (line, agent) => statusOf(port, line, { headers: { "user-agent": agent } });
    expect([
      await withToken("/api/a?v=1", "bearer  s3cret"),
      await withToken("/api/a?v=3&v=2", "Bearer s3cret"),
      await withToken("/api/a?v=3", "Bearer s3cret"),
      await withToken("/api/a?v=1", "Bearer other"),
      await asAgent("POST /API//export/1", "BadBot/2"),
      await asAgent("/api/export/1", "BadBot/2"),
      await asAgent("POST /api/export/1", "curl"),
    ]).toEqual([429, 429, 200, 200, 429, 200, 200]);
  });

  test("a block on a body field holds where a rule reads it, and refuses no other body", async () => {
    const login = { match: "POST /login", key: "body.username", limit: 9, window: "1h" };
    const { port, limiter } = await serve(app, { rules: { login, api } });
    await limiter.block({ "body.username": "Ann" }, hour);
    expect([
      await statusOf(port, "POST /login", { json: { username: " ANN" } }),
      await statusOf(port, "POST /login", { json: { username: "bob" } }),
      await statusOf(port, "POST /api/a", { body: "x".repeat(999), headers: { "content-type": "text/plain" } }),
      await statusOf(port, "POST /api/a", { json: { username: { not: "text" } } }),
    ]).toEqual([429, 200, 200, 200]);
  });

  test.skipIf(app.hasNoUser)("a blocked user is denied though no rule reads users, unless exempt", async () => {
    const { port, limiter } = await serve(app, { exempt: { "user.role": "staff" }, rules: { api } });
    await limiter.block({ "user.id": 7 }, hour);
    await limiter.block({ ip: "203.0.113.9" }, hour);
    expect(await times(4, () => statusOf(port, "/api/a", { user: { id: "7" } }))).toEqual([429, 429, 429, 429]);
    expect([
      await statusOf(port, "/other", { user: { id: 7 } }),
      await statusOf(port, "/api/a", { user: { id: 7, role: "staff" } }),
      await statusOf(port, "/api/a", { user: { id: 8, role: "staff" }, from: "203.0.113.9" }),
      await statusOf(port, "/api/a", { user: { id: 8 }, from: "203.0.113.9" }),
      await statusOf(port, "/api/a", { user: { id: 8 } }),
    ]).toEqual([429, 200, 200, 429, 200]);
  });

  test.skipIf(app.hasNoUser)("a raise keeps what was spent, lowers no plan's limit, and ends", async () => {
    const overrides = [{ match: { "user.plan": "pro" }, limit: 50 }];
    const { port, limiter, time } = await serve(app, { rules: { api: { ...api, key: "user.id", overrides } } });
    const acme = { user: { id: "acme" } };
    await times(3, () => statusOf(port, "/api/a", acme));
    await limiter.raise("api", { "user.id": "acme" }, { limit: 5, ...hour });
    expect(await times(3, () => statusOf(port, "/api/a", acme))).toEqual([200, 200, 429]);
    const policyOf = async (user) => (await send(port, "/api/a", { user })).headers["ratelimit-policy"];
    expect([await policyOf({ id: "acme", plan: "pro" }), await policyOf({ id: "bob" })]).toEqual([
      '"api";q=50;w=86400',
      '"api";q=3;w=86400',
    ]);
    time.now += HOUR;
    expect(await policyOf(acme.user)).toBe('"api";q=3;w=86400');
  });
});
