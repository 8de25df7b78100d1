import { describe, expect, test } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { send, statusOf } from "../support/http.js";
import { DAY, tally, times } from "../support/limiter.js";

const api = {
  match: "/api/**",
  key: "user.id",
  algorithm: "calendar",
  period: "month",
  timeZone: "Asia/Shanghai",
  limit: 6,
  overrides: [
    { match: { "user.id": "acme" }, limit: "unlimited", until: "2027-01-15T00:00:00Z" },
    { match: { "user.plan": "pro" }, limit: 20 },
    { match: "POST /api/render", cost: 5 },
    { match: "/api/ping", cost: 0 },
  ],
};
const ann = { id: "ann" };

describe.for(apps.filter((app) => !app.hasNoUser))("$name", (app) => {
  test("an upgrade takes effect on the next request, and keeps what was spent", async () => {
    const { port } = await serve(app, { rules: { api } });
    expect(tally(await times(8, () => statusOf(port, "/api/a", { user: ann })))).toEqual({ 200: 6, 429: 2 });
    const upgraded = await send(port, "POST /api/render", { user: { ...ann, plan: "pro" } });
    expect(upgraded.headers.ratelimit).toMatch(/^"api";r=9;/);
    expect(upgraded.headers["ratelimit-policy"]).toBe('"api";q=20');
  });

  test("a quota ends at the start of the month in its zone", async () => {
    const { port, time } = await serve(app, { rules: { api } });
    time.now = Date.parse("2028-02-29T15:59:59.999Z");
    expect(await times(2, () => statusOf(port, "POST /api/render", { user: ann }))).toEqual([200, 429]);
    time.now += 1;
    expect(await statusOf(port, "POST /api/render", { user: ann })).toBe(200);
  });

  test("an unlimited customer records nothing, until the override ends", async () => {
    const { port, time } = await serve(app, { rules: { api } });
    const user = { id: "acme" };
    expect(tally(await times(8, () => statusOf(port, "/api/a", { user })))).toEqual({ 200: 8 });
    time.now += 14 * DAY;
    expect((await send(port, "/api/a", { user })).headers.ratelimit).toMatch(/^"api";r=5;/);
  });

  test("where spellings differ in cost, the highest is charged", async () => {
    const { port } = await serve(app, { rules: { api } });
    const left = async (line) => /r=(\d+)/.exec((await send(port, line, { user: ann })).headers.ratelimit)[1];
    expect([await left("/api/ping"), await left("/api/PING"), await left("POST /api/Render/")]).toEqual([
      "6",
      "5",
      "0",
    ]);
  });

  test("a preflight spends nothing of a user's rule", async () => {
    const { port } = await serve(app, { rules: { api: { ...api, limit: 0 } } });
    const headers = { origin: "https://app.example", "access-control-request-method": "POST" };
    expect(await statusOf(port, "OPTIONS /api/a", { headers })).toBe(200);
    expect(await statusOf(port, "OPTIONS /api/a")).toBe(429);
  });

  test("mounted twice, rejected credentials count, rules are charged once, and a later denial gives back", async () => {
    const rules = { address: { limit: 5, window: "1m" }, account: { key: "user.id", limit: 1, window: "1m" } };
    const { port } = await serve(app, { rules }, { mountTwice: true });
    expect(await statusOf(port, "/", { user: { rejected: true } })).toBe(401);
    const both = '"address";r=3;t=60, "account";r=0;t=60';
    expect(await send(port, "/", { user: ann })).toMatchObject({ status: 200, headers: { ratelimit: both } });
    expect(await send(port, "/", { user: ann })).toMatchObject({ status: 429, headers: { ratelimit: both } });
    expect(await times(4, () => statusOf(port, "/", { user: { rejected: true } }))).toEqual([401, 401, 401, 429]);
  });

  test("the app's own functions give the user, custom values and the cost", async () => {
    const options = {
      user: async () => ({ id: 7 }),
      custom: () => ({ team: "blue" }),
      cost: (request, rule) => (rule === "team" ? 3 : undefined),
    };
    const rules = { team: { key: ["user.id", "custom.team"], limit: 10, window: "1m" } };
    let seen;
    const { port, limiter } = await serve(
      app,
      { rules },
      { options, handler: ({ decision }) => ((seen = decision), {}) },
    );
    await send(port, "/");
    expect(seen).toMatchObject({
      allowed: true,
      rule: "team",
      limit: 10,
      remaining: 7,
      retryAfterMs: 0,
      degraded: false,
    });
    expect((await limiter.consume("team", [7, "blue"])).remaining).toBe(6);
  });
});
