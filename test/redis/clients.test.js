import { Redis as Upstash } from "@upstash/redis";
import { Redis } from "ioredis";
import { createClient } from "redis";
import { describe, expect, test } from "vitest";
import { redisStore } from "../../src/redis.ts";
import { parseUrl } from "../../src/stores/redis/url.ts";
import { listen } from "../support/http.js";
import { atOnce, tally, times } from "../support/limiter.js";
import { ioredis, otherSingleClients } from "../support/redis-clients.js";
import { freshPrefix, noRedis, redisLimiter, shared } from "../support/redis.js";

const rules = { r: { limit: 5, window: "1h" } };
const setUpError = (advice) =>
  expect.objectContaining({ code: "TG_REDIS_SETUP", message: expect.stringContaining(advice) });

/** An ioredis client on which every script is edited before the real server runs it. */
function editingScripts(server, edit) {
  const client = ioredis(new Redis(server.url));
  const evaluate = client.eval.bind(client);
  client.evalsha = () => Promise.reject(new Error("NOSCRIPT"));
  client.eval = (source, ...rest) => evaluate(edit(source), ...rest);
  return client;
}

describe.skipIf(noRedis)("clients and versions", () => {
  const server = shared();

  test.for([
    ...otherSingleClients,
    { name: "a valkey:// URL", connect: ({ url }) => url.replace("redis:", "valkey:") },
  ])("$name shares a limit exactly", async ({ connect }) => {
    const prefix = freshPrefix();
    const both = [server.url, await connect(server)].map((target) => redisLimiter(target, rules, { prefix }));
    const decisions = await atOnce(20, (i) => both[i % 2].limiter.consume("r", "k"));
    expect(tally(decisions.map(({ allowed }) => allowed))).toEqual({ true: 5, false: 15 });
    expect(both[1].logs).toEqual([]);
  });

  test("a client that cannot be used is refused, with what to use instead", async () => {
    const upstash = new Upstash({ url: `http://127.0.0.1:${await listen((_, res) => res.end())}`, token: "none" });
    expect(() => redisStore(upstash)).toThrow(setUpError("rediss://"));
    expect(() => redisStore(createClient({ url: server.url }).legacy())).toThrow(setUpError("the client itself"));
  });

  test("a server without SET's PXAT, as before 6.2, is a set-up error", async () => {
    const client = editingScripts(server, (source) => source.replaceAll('"PXAT"', '"UNKNOWN"'));
    await expect(redisLimiter(client, rules).limiter.consume("r", "k")).rejects.toEqual(setUpError("Redis 6.2"));
  });

  test("scripts pass Redis only plain text, since 7.2.0 to 7.2.4 write a round number with an exponent", async () => {
    const strictCall = `
      local server = redis
      local redis = { call = function(...)
        for _, argument in ipairs({ ... }) do
          if type(argument) ~= "string" or argument:find("^[%d.]+e%+%d+$") then error("passed " .. argument) end
        end
        return server.call(...)
      end }
    `;
    const client = editingScripts(server, (source) => strictCall + source);
    const algorithms = {
      month: { algorithm: "calendar", period: "month" },
      jobs: { algorithm: "concurrency" },
      ...Object.fromEntries(
        ["fixed-window", "sliding-window", "token-bucket"].map((algorithm) => [algorithm, { algorithm, window: "1h" }]),
      ),
    };
    const everyKind = Object.entries(algorithms).map(([name, rule]) => [name, { ...rule, limit: 1 }]);
    const { limiter, logs } = redisLimiter(client, Object.fromEntries(everyKind), { prefix: freshPrefix() });
    for (const [name] of everyKind) {
      const [first, second] = await times(2, () => limiter.reserve(name, "k"));
      expect([first.allowed, second.allowed]).toEqual([true, false]);
      await first.settle();
      await limiter.reset(name, "k");
    }
    expect(logs).toEqual([]);

    const store = redisStore(client, { prefix: freshPrefix(), timeout: 5000 });
    await store.board.post("topic", { text: "a", expiresInMs: 1e14 });
    expect(await store.board.list("topic", 10)).toMatchObject([{ text: "a" }]);
    await store.board.remove("topic", "a");
    store.close();
  });

  test("5,000 jobs in flight take as much room as one", async () => {
    const prefix = freshPrefix();
    const { limiter, left, downs } = redisLimiter(
      server.url,
      { jobs: { algorithm: "concurrency", limit: 5000 } },
      { prefix },
    );
    const storedBytes = async () => server.call("strlen", (await server.call("keys", `${prefix}*:jobs:*`))[0]);
    const first = await limiter.reserve("jobs", "k");
    const bytesForOne = await storedBytes();
    const jobs = await atOnce(5000, () => limiter.reserve("jobs", "k"));
    expect(tally(jobs.map(({ allowed }) => allowed))).toEqual({ true: 4999, false: 1 });
    expect(await storedBytes(), "but for the digits of the cost").toBe(bytesForOne + 2);
    await Promise.all([first, ...jobs].map((job) => job.settle()));
    expect([await left("jobs", "k"), downs]).toEqual([5000, []]);
  });
});

describe("URLs", () => {
  test("valkeys:// is TLS to the named host", () => {
    expect(parseUrl("valkeys://:pw@cache.example:6380/2")).toEqual({
      url: "rediss://:pw@cache.example:6380/2",
      options: { tls: { servername: "cache.example" } },
    });
  });

  test("a Sentinel URL has hosts, a master, a database and two passwords", () => {
    expect(
      parseUrl("rediss+sentinel://ann:p%40ss@a.example,[::1]:5000/my%20master/3?sentinelPassword=s"),
    ).toMatchObject({
      url: "redis://ann:p%40ss@a.example/3?sentinelPassword=s",
      options: {
        name: "my master",
        sentinels: [
          { host: "a.example", port: 26379 },
          { host: "::1", port: 5000 },
        ],
        enableTLSForSentinelMode: true,
        sentinelTLS: {},
      },
    });
  });

  test.for(["redis+sentinel://:hunter2@a", "redis+sentinel://:hunter2@a,,b/main", "valkey://:hunter2@a:port"])(
    "%s is refused without its password",
    (url) => {
      expect(() => redisStore(url)).toThrow("redis+sentinel://");
      expect(() => redisStore(url)).not.toThrow("hunter2");
    },
  );
});
