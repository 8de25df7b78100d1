import { writeFileSync } from "node:fs";
import { Gauge, Registry } from "prom-client";
import { describe, expect, test, vi } from "vitest";
import { adminHandler, registerMetrics } from "../../src/admin.ts";
import { limiterFromFile } from "../../src/file.ts";
import { memoryStore } from "../../src/index.ts";
import { bearer, token, withAdmin } from "../support/admin.js";
import { answerOk } from "../support/apps/app.js";
import { node } from "../support/apps/node.js";
import { rulesFile, startGateway, tidegate } from "../support/cli.js";
import { freePort, listen, send, statusOf } from "../support/http.js";
import { atOnce, HOUR, tally, testLimiter, times } from "../support/limiter.js";
import { noRedis, redisLimiter, startRedis } from "../support/redis.js";

const rules = {
  login: { key: ["ip", "body.username"], limit: 1, window: "15m", count: "failures", lockout: "1h" },
  name: { key: "body.username", limit: 9, window: "1h" },
  address: { limit: 9, window: "1h" },
  everyone: { key: [], limit: 99, window: "1h" },
};
const GUARDED = [
  "GET /metrics",
  "GET /api/status",
  "POST /api/inspect",
  "POST /api/reset",
  "GET /api/interventions",
  "POST /api/preview",
  "POST /api/block",
  "POST /api/raise",
  "POST /api/lift",
  "GET /api/reset",
  "OPTIONS /api/reset",
  "GET /other",
];

const admin = (context = testLimiter({ rules }), options) => withAdmin(context, options);

const lockOut = async (limiter, address, name) => (await limiter.reserve("login", [address, name])).settle("failure");
const isLocked = async (limiter, address, name) => !(await limiter.peek("login", [address, name])).allowed;

describe("safe by default", () => {
  test("with no token it refuses to start", () => {
    vi.stubEnv("TIDEGATE_ADMIN_TOKEN", undefined);
    for (const given of [undefined, "", " "])
      expect(() => adminHandler(testLimiter({ rules }).limiter, { token: given })).toThrow("TIDEGATE_ADMIN_TOKEN");
  });

  test.for(GUARDED)("%s needs the token", async (line) => {
    const { port, limiter } = await admin();
    await lockOut(limiter, "203.0.113.1", "ann");
    for (const headers of [{}, bearer("wrong"), bearer(token.slice(0, -1)), { cookie: `token=${token}` }]) {
      expect(
        await statusOf(port, `${line}?token=${token}`, { headers, json: { pairs: { "body.username": "ann" } } }),
      ).toBe(401);
    }
    expect(await isLocked(limiter, "203.0.113.1", "ann")).toBe(true);
  });

  test("the page and /healthz are open, and hold no data; the list above has every other route", async () => {
    const { port, call } = await admin(undefined, { basePath: "/admin/" });
    for (const headers of [{}, bearer("wrong")]) {
      expect((await send(port, "/admin/healthz", { headers })).json).toEqual({ status: "ok" });
      const page = await send(port, "/admin", { headers });
      expect(page.headers["content-security-policy"]).toContain("frame-ancestors 'none'");
      expect(page.body).not.toMatch(/body\.username|the-right-token/);
    }
    expect([...GUARDED, "GET /", "GET /healthz"]).toEqual(
      expect.arrayContaining((await call("/admin/other")).json.message.match(/[A-Z]+ \/[\w/]*/g)),
    );
  });

  test("wrong guesses are limited for each address, and requests with no token are no guesses", async () => {
    const { port, call } = await admin();
    await atOnce(30, () => statusOf(port, "/metrics"));
    expect(tally(await atOnce(30, async () => (await call("/metrics")).status))).toEqual({ 200: 30 });
    expect(tally(await atOnce(30, (i) => statusOf(port, "/metrics", { headers: bearer(i) })))).toEqual({
      401: 20,
      429: 10,
    });
    expect((await call("/metrics")).status).toBe(429);
    expect(await statusOf(port, "/metrics", { headers: bearer(token), localAddress: "127.0.0.2" })).toBe(200);
  });

  test("a pass from before keeps an operator in through others' guesses, and is nothing without the token", async () => {
    const { port, call } = await admin();
    const pass = (await call("/metrics")).headers["tidegate-pass"];
    await atOnce(21, (i) => statusOf(port, "/metrics", { headers: bearer(i) }));
    const statusWith = (text, passes) =>
      statusOf(port, "/metrics", { headers: { ...bearer(text), "tidegate-pass": passes } });
    expect([
      await statusWith(token, `other, ${pass}`),
      await statusWith(token, "other"),
      await statusWith("wrong", pass),
    ]).toEqual([200, 429, 429]);
  });

  test("a request that names nothing, or is malformed, resets nothing", async () => {
    const { call } = await admin();
    for (const json of [
      {},
      { pairs: {} },
      { search: "ann" },
      { pairs: { username: "ann" } },
      { pairs: { ip: "203.0.113.1", "body.usrname": "ann" } },
      { pairs: { ip: 1 } },
      { pairs: { ip: "x".repeat(20_000) } },
    ]) {
      expect((await call("POST /api/reset", json)).status, JSON.stringify(json).slice(0, 40)).toBe(400);
    }
  });

  test("the records of denials and lockouts are bounded", async () => {
    const { limiter, budgets } = await admin(
      testLimiter({ rules: { r: { key: ["ip", "user.id"], limit: 0, window: "1m", lockout: "1h" } } }),
    );
    for (let i = 0; i < 12_000; i++) limiter.consumeSync("r", ["203.0.113.1", i]);
    expect([
      await budgets("inspect", { search: "0" }),
      await budgets("inspect", { search: "5000" }),
      await budgets("inspect", { search: "11999" }),
    ]).toMatchObject([[], [{ denials: 0, lockedForMs: HOUR }], [{ denials: 1 }]]);
    expect(await budgets("inspect", {})).toHaveLength(200);
  });
});

describe("finding and resetting", () => {
  test("one value finds a client, masked, and leads to its usage under other rules", async () => {
    const { limiter, budgets } = await admin();
    await lockOut(limiter, "203.0.113.1", "Annabelle");
    await limiter.consume([
      { rule: "name", key: "annabelle", cost: 2 },
      { rule: "address", key: "203.0.113.1", cost: 3 },
    ]);
    const found = await budgets("inspect", { search: " ANNABELLE" });
    expect(found).toMatchObject([
      { rule: "login", key: { ip: "203.0.113.1", "body.username": "a***e" }, lockedForMs: HOUR },
      { rule: "name", usage: { used: 2, of: 9 } },
    ]);
    expect(JSON.stringify(found)).not.toMatch(/annabelle/i);
    expect((await budgets("inspect", { client: found[0].id })).map(({ rule, usage }) => [rule, usage?.used])).toEqual([
      ["login", undefined],
      ["name", 2],
      ["address", 3],
    ]);
  });

  test("pairs reset the keys that they complete and the lockouts that hold them, and nothing else; each is logged", async () => {
    const { limiter, budgets, logs } = await admin();
    const pairs = [
      ["203.0.113.1", "ann"],
      ["203.0.113.2", "ann"],
      ["203.0.113.1", "bob"],
    ];
    for (const pair of pairs) await lockOut(limiter, ...pair);
    await limiter.consume([{ rule: "name", key: "ann" }, { rule: "everyone" }]);
    const locks = () => Promise.all(pairs.map((pair) => isLocked(limiter, ...pair)));

    expect(
      (await budgets("reset", { pairs: { ip: "203.0.113.1", "body.username": "Ann" } })).map(({ rule }) => rule),
    ).toEqual(["login", "name"]);
    expect(await locks()).toEqual([false, true, true]);
    await budgets("reset", { pairs: { "body.username": "ann" } });
    expect(await locks()).toEqual([false, false, true]);
    expect(await budgets("reset", { pairs: { "body.username": "ann" } })).toEqual([]);
    expect((await limiter.peek("everyone", [], { cost: 0 })).remaining).toBe(98);
    expect(logs).toEqual(Array(4).fill(expect.stringMatching(/^tidegate: Reset by 127\.0\.0\.1: (?!.*ann)/)));
  });

  test("usage is the true count, against the limit in force if that is known", async () => {
    const api = { key: "user.id", limit: 2, window: "1h" };
    const { limiter, budgets } = await admin(testLimiter({ rules: { api } }));
    const usage = async (query) => (await budgets("inspect", query))[0].usage;
    await times(3, () => limiter.consume("api", "ann"));
    limiter.update({ rules: { api: { ...api, limit: 5 } } });
    expect(await usage({})).toMatchObject({ used: 2, of: 5 });
    limiter.update({ rules: { api: { ...api, overrides: [{ match: { "user.plan": "pro" }, limit: 100 }] } } });
    await limiter.consume("api", "ann", { cost: 8, attributes: { "user.plan": "pro" } });
    expect([
      await usage({ search: "ann" }),
      await usage({ pairs: { "user.id": "ann", "user.plan": "pro" } }),
    ]).toMatchObject([{ used: 10, of: null }, { of: 100 }]);
  });

  test("the status shows an override's values, masked, and none from the environment", async () => {
    vi.stubEnv("PARTNER", "hidden-partner");
    const overrides = [
      { match: { "user.plan": ["pro", "gold"], "header.x-key": "0123456789abcdef" }, limit: 9 },
      { match: { "user.id": ["ann", "${PARTNER}"] }, limit: 9 },
    ];
    const file = rulesFile({ rules: { r: { limit: 1, window: "1m", overrides } } });
    const limiter = await limiterFromFile(file, { store: memoryStore() });
    const {
      rules: [rule],
    } = await (await admin({ limiter })).status();
    await limiter.close();
    expect(rule.firstOverrides.map(({ values }) => values)).toEqual([["pro", "gold", "01***ef"], []]);
  });

  test("an address finds the keys in which it stood in", async () => {
    const context = await admin(
      testLimiter({ rules: { r: { key: "user.id", limit: 1, window: "1m", lockout: "1h" } } }),
    );
    const app = await node.serve({ limiter: context.limiter, handler: answerOk });
    await times(2, () => statusOf(app, "/"));
    expect(await context.budgets("reset", { pairs: { ip: "127.0.0.1" } })).toHaveLength(1);
    expect(await statusOf(app, "/")).toBe(200);
  });

  test.skipIf(noRedis)("a frozen Redis is reported, invents no usage, and leaves no phantom lockout", async () => {
    const server = await startRedis();
    const both = { ...rules, sms: { key: "body.phone", limit: 1, window: "1m", onStoreError: "deny" } };
    const [a, b] = await times(2, () => admin(redisLimiter(server.url, both, { timeout: 250 })));
    await lockOut(a.limiter, "203.0.113.1", "ann");
    await expect.poll(() => b.budgets("inspect", {})).toHaveLength(1);
    server.freeze();
    expect((await b.call("POST /api/inspect", {})).json.degraded).toBe(true);
    expect(await b.budgets("inspect", { search: "carl" })).toEqual([]);
    expect(await a.budgets("reset", { pairs: { "body.username": "ann" } })).toMatchObject([
      { rule: "login" },
      { rule: "name" },
    ]);
    expect(a.logs.at(-1)).toMatch(/^tidegate: Reset by .* in an outage/);
    server.thaw();
    for (const instance of [a, b]) await instance.recovery("everyone");
    expect(await b.budgets("inspect", {})).toEqual([]);
  });

  test.skipIf(noRedis)(
    "with Redis, a lockout is found after its instance has gone; the index expires, and shows no value",
    async () => {
      const server = await startRedis();
      const [there, here] = [redisLimiter(server.url, rules), await admin(redisLimiter(server.url, rules))];
      await lockOut(there.limiter, "203.0.113.1", "annabelle");
      await there.limiter.close();
      await expect
        .poll(() => here.budgets("inspect", { search: "Annabelle" }))
        .toMatchObject([{ key: { ip: null, "body.username": "a***e" } }]);
      const [index] = await server.call("keys", "*:lockouts");
      expect(await server.call("pttl", index)).toBeGreaterThan(0);
      expect(String(await server.call("zrange", index, 0, -1))).toMatch(/^([\w-]{22} ){3}[\w-]{22}$/);
      expect(await here.budgets("reset", { pairs: { "body.username": "annabelle" } })).toHaveLength(1);
      expect([await isLocked(here.limiter, "203.0.113.1", "annabelle"), await here.budgets("inspect", {})]).toEqual([
        false,
        [],
      ]);
    },
  );
});

describe("metrics", () => {
  test("join the user's registry, and hold nothing that a client chose", async () => {
    const registry = new Registry();
    new Gauge({ name: "app_own", help: "The app's own.", registers: [registry] }).set(7);
    const config = {
      rules: {
        a: { limit: 1, window: "1m", lockout: "1h" },
        b: { limit: 9, window: "1m" },
        trial: { limit: 0, window: "1m", mode: "shadow" },
      },
    };
    const { limiter, call } = await admin(testLimiter(config, { store: memoryStore({ maxKeys: 1 }) }), { registry });
    registerMetrics(limiter, registry);
    const ask = (key) => limiter.consume(["a", "b", "trial"].map((rule) => ({ rule, key })));
    await times(3, () => ask("chosen"));
    await call("/metrics");
    await ask("also chosen");
    limiter.update(config);

    const { body } = await call("/metrics");
    expect(body.split("\n")).toEqual(
      expect.arrayContaining([
        "app_own 7",
        'tidegate_decisions_total{rule="a",outcome="allowed"} 2',
        'tidegate_decisions_total{rule="a",outcome="denied"} 2',
        'tidegate_decisions_total{rule="b",outcome="allowed"} 2',
        'tidegate_decisions_total{rule="b",outcome="denied"} 0',
        'tidegate_decisions_total{rule="trial",outcome="shadow_denied"} 4',
        "tidegate_store_duration_seconds_count 4",
        'tidegate_keys{rule="a"} 1',
        'tidegate_evictions_total{rule="a",spent="true"} 1',
        'tidegate_lockouts_total{rule="a"} 1',
        'tidegate_reloads_total{outcome="applied"} 1',
        "tidegate_degraded 0",
      ]),
    );
    expect(body).not.toContain("chosen");
    expect(() => registerMetrics(testLimiter(config).limiter, registry)).toThrow("another limiter");
  });

  test("show an outage, through which /healthz stays 200 and a lockout is still found", async () => {
    const { limiter, call, budgets } = await admin(redisLimiter(`redis://127.0.0.1:${await freePort()}`, rules));
    await lockOut(limiter, "203.0.113.1", "ann");
    expect((await call("/metrics")).body).toMatch(/^tidegate_store_errors_total 1$[^]*^tidegate_degraded 1$/m);
    expect(await call("/healthz")).toMatchObject({ status: 200, json: { status: "degraded" } });
    expect(await budgets("reset", { pairs: { "body.username": "ann" } })).toMatchObject([
      { rule: "login" },
      { rule: "name" },
    ]);
  });
});

test("tidegate inspect and reset work against the gateway's admin port", async () => {
  const upstream = [
    "--upstream",
    `http://127.0.0.1:${await listen((request, response) => response.writeHead(401).end())}`,
    "--admin-port",
    "0",
  ];
  const env = { TIDEGATE_ADMIN_TOKEN: token };
  const refused = await tidegate(["serve", "--rules", rulesFile({ rules }), "--port", "0", ...upstream], {
    env: { TIDEGATE_ADMIN_TOKEN: "two words" },
  });
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("TIDEGATE_ADMIN_TOKEN")]);

  const gateway = await startGateway({ rules: { login: rules.login } }, upstream, { env });
  const [, url, adminPort] = await gateway.waitFor(/console is at (http:\/\/127\.0\.0\.1:(\d+)\/)/);
  const logIn = () => statusOf(gateway.port, "POST /login", { form: "username=ann" });
  const command = (name, withEnv = env) => tidegate([name, "--admin", url, "body.username=Ann"], { env: withEnv });
  expect(await times(2, logIn)).toEqual([401, 429]);
  expect((await command("inspect")).stdout).toMatch(
    /^login {2}ip=127.0.0.1 body.username=a\*\*\* {2}locked out for .*; 1 denial/,
  );
  expect(await command("reset", { TIDEGATE_ADMIN_TOKEN: "wrong" })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("token is wrong"),
  });
  expect(await command("reset")).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Cleared login/) });
  expect(await command("reset")).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("Nothing was cleared"),
  });
  expect(await logIn()).toBe(401);

  writeFileSync(gateway.file, "rules: { r: { max: 1 } }");
  await expect
    .poll(async () => (await send(adminPort, "/api/status", { headers: bearer(token) })).json.reloadError)
    .toMatch('"limit"');
  expect(await gateway.stop("SIGTERM")).toBe(0);
});
