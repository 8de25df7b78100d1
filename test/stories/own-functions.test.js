import { describe, expect, test, vi } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { send, statusOf } from "../support/http.js";

const perMinute = { limit: 9, window: "1m" };
const withOptions = apps.filter((app) => !app.hasNoUser);

function spies(user) {
  return {
    user: vi.fn(async () => user),
    custom: vi.fn(async () => ({ team: "blue" })),
    body: vi.fn(async () => ({ name: "ann" })),
  };
}
const callsOf = (functions) => Object.values(functions).map((spy) => spy.mock.calls.length);

describe.for(withOptions)("$name", (app) => {
  test.for([{ id: 7 }, undefined])(
    "with the user %j, each function is called once, and cost once a rule",
    async (user) => {
      const [functions, cost] = [spies(user), vi.fn(() => 2)];
      const rules = {
        a: perMinute,
        b: { ...perMinute, key: "body.name" },
        c: { ...perMinute, key: ["user.id", "custom.team", "body.name"] },
        d: { ...perMinute, key: "user.id", mode: "shadow" },
      };
      const { port } = await serve(app, { rules }, { options: { ...functions, cost } });
      const { headers } = await send(port, "POST /", { json: {} });
      expect(headers.ratelimit).toBe('"a";r=7;t=60, "b";r=7;t=60, "c";r=7;t=60');
      expect(callsOf(functions)).toEqual([1, 1, 1]);
      expect(cost.mock.calls.map(([, rule]) => rule)).toEqual(["a", "b", "c", "d"]);
    },
  );

  test.for([
    // The rule, then the calls of user, custom and body.
    [{ match: "/other", key: ["user.id", "custom.team", "body.name"] }, [0, 0, 0]],
    [{ match: { "body.name": "ann", "user.plan": "free" }, key: "custom.team" }, [1, 0, 0]],
    [{ match: { "body.name": "bob" }, key: "user.id" }, [0, 0, 1]],
    [{ match: ["/", { "body.name": "ann" }] }, [0, 0, 0]],
    [{ except: { "user.plan": "pro" }, key: "body.name" }, [1, 0, 0]],
    [{ overrides: [{ match: { path: "/other", "body.name": "ann" }, cost: 2 }] }, [0, 0, 0]],
    [{ overrides: [{ "user.plan": "pro" }, { "body.name": "ann" }].map((match) => ({ match, limit: 5 })) }, [1, 0, 0]],
    [{ overrides: [{ "user.plan": "free" }, { "body.name": "ann" }].map((match) => ({ match, limit: 5 })) }, [1, 0, 1]],
  ])("nothing is asked for unless it decides: %j", async ([rule, calls]) => {
    const functions = spies({ id: 7, plan: "pro" });
    const { port } = await serve(app, { rules: { r: { ...perMinute, ...rule } } }, { options: functions });
    expect(await statusOf(port, "POST /", { json: {} })).toBe(200);
    expect(callsOf(functions)).toEqual(calls);
  });

  test("an exempt user's body is not asked for, and an earlier mount's charge is given back", async () => {
    const functions = spies({ id: 7 });
    const rules = { address: perMinute, account: { ...perMinute, key: ["user.id", "body.name"] } };
    const config = { exempt: { "user.id": 7 }, rules };
    const { port, limiter } = await serve(app, config, { options: functions, mountTwice: true });
    expect(await statusOf(port, "POST /", { json: {} })).toBe(200);
    expect(callsOf(functions)).toEqual([1, 0, 0]);
    expect((await limiter.peek("address", "127.0.0.1", { cost: 0 })).remaining).toBe(9);
  });
});

describe.for(withOptions.filter((app) => !app.name.startsWith("NestJS")))("$name", (app) => {
  test.for([
    ["nothing", () => undefined],
    ["a number", () => 1],
    ["a promise", async () => true],
    ["itself", () => ({ warn() {}, pipe() {} })],
  ])("an onDenied that only calls a logger, which returns %s, leaves the usual 429", async ([, log]) => {
    const onDenied = vi.fn(log);
    const { port } = await serve(app, { rules: { closed: { ...perMinute, limit: 0 } } }, { options: { onDenied } });
    const { status, headers, json } = await send(port, "/");
    expect([status, headers["content-type"], json.rule]).toEqual([429, "application/json; charset=utf-8", "closed"]);
    expect(onDenied).toHaveBeenCalledOnce();
  });
});
