import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { adminHandler } from "../../src/admin.ts";
import { createLimiter } from "../../src/index.ts";
import { redisStore } from "../../src/redis.ts";
import { listen, send } from "../support/http.js";
import { atOnce, eventsOf, HOUR, SECOND, times } from "../support/limiter.js";
import { freshPrefix, noRedis, shared } from "../support/redis.js";
import { importRelease, noRelease } from "../support/release.js";

const LEASE_MS = 12 * SECOND;
const RENEWAL_MS = 3 * SECOND;

/** A zone in which it is about noon, so that no day ends during a test. The signs of these names are reversed. */
const hoursPastNoon = new Date().getUTCHours() - 12;
const timeZone = `Etc/GMT${hoursPastNoon < 0 ? "" : "+"}${hoursPastNoon}`;

/** No budget returns while a test runs. */
const WINDOWS = {
  "fixed-window": { algorithm: "fixed-window", window: "1h" },
  "sliding-window": { algorithm: "sliding-window", window: "1h", slots: 1000 },
  "token-bucket": { algorithm: "token-bucket", window: "30d" },
  calendar: { algorithm: "calendar", period: "day", timeZone },
};
const ALGORITHMS = { ...WINDOWS, concurrency: { algorithm: "concurrency" } };
const ORDERS = [
  ["release", "current"],
  ["current", "release"],
];

const left = async (limiter, rule, key) => (await limiter.peek(rule, key, { cost: 0 })).remaining;
const admitted = (decisions) => decisions.filter(({ allowed }) => allowed);

describe.skipIf(noRedis || noRelease)("instances of the release and of this code on one Redis", () => {
  const server = shared();
  const versions = { current: { createLimiter, redisStore, adminHandler } };
  beforeAll(async () => {
    const modules = await Promise.all(["tidegate", "tidegate/redis", "tidegate/admin"].map(importRelease));
    versions.release = Object.assign({}, ...modules);
  });

  /** One limiter for each version named, each with a connection of its own. */
  function fleet(names, rules, options) {
    const prefix = freshPrefix();
    return names.map((name) => {
      const store = versions[name].redisStore(server.url, { prefix, timeout: 5000, ...options });
      const limiter = versions[name].createLimiter({ rules }, { store, log: () => {} });
      const outages = eventsOf(limiter, "storeDown");
      onTestFinished(async () => {
        await limiter.close();
        expect(outages).toEqual([]);
      });
      return limiter;
    });
  }

  /** Each limiter asks once, so that all have a share. Then five callers on each race through 30 calls apiece. */
  async function race(limiters, ask) {
    let asked = 0;
    const decisions = await times(limiters.length, (i) => ask(limiters[i], asked++));
    const callers = await atOnce(5 * limiters.length, (i) =>
      times(30, () => ask(limiters[i % limiters.length], asked++)),
    );
    return [...decisions, ...callers.flat()];
  }

  describe.for([{}, { secret: "a secret for tests" }])("racing, with the options %j", (options) => {
    test.for(Object.keys(ALGORITHMS))("admit exactly the limit under %s", async (algorithm) => {
      const limiters = fleet(ORDERS.flat(), { api: { ...ALGORITHMS[algorithm], limit: 150 } }, options);
      const method = algorithm === "concurrency" ? "reserve" : "consume";
      const decisions = await race(limiters, (limiter) => limiter[method]("api", "203.0.113.1"));
      const remainders = admitted(decisions).map(({ remaining }) => remaining);
      expect(remainders.sort((a, b) => a - b)).toEqual([...Array(150).keys()]);
    });

    test("charge all of a request's rules, or none", async () => {
      const rules = {
        all: { ...WINDOWS.calendar, key: [], limit: 200 },
        user: { ...WINDOWS["sliding-window"], key: "user.id", limit: 25 },
        pair: { ...WINDOWS["fixed-window"], key: ["user.id", "header.x-key"], limit: 15 },
        address: { ...WINDOWS["token-bucket"], limit: 90 },
        jobs: { ...ALGORITHMS.concurrency, key: "user.id", limit: 24 },
      };
      // The first user asks for half of everything, so that other rules deny before `all` does.
      const claimsOf = (i) => {
        const user = i % 2 ? 0 : i % 11;
        const keys = { all: [], user, pair: [user, i % 3], address: `203.0.113.${i % 3}`, jobs: user };
        return Object.entries(keys).map(([rule, key]) => ({ rule, key }));
      };
      const limiters = fleet(ORDERS.flat(), rules, options);
      const results = await race(limiters, async (limiter, i) => ({
        allowed: (await limiter.reserve(claimsOf(i))).allowed,
        claims: claimsOf(i),
      }));
      expect(admitted(results)).toHaveLength(200);

      const charged = admitted(results).flatMap(({ claims }) => claims.map((claim) => JSON.stringify(claim)));
      for (const claim of new Set(results.flatMap(({ claims }) => claims.map((each) => JSON.stringify(each))))) {
        const { rule, key } = JSON.parse(claim);
        const expected = rules[rule].limit - charged.filter((each) => each === claim).length;
        for (const limiter of limiters) expect(await left(limiter, rule, key), claim).toBe(expected);
      }
    });
  });

  describe.for(ORDERS)("%s first, then %s", (order) => {
    test.for(Object.keys(WINDOWS))(
      "under %s, a refund finds a charge that the other has added to",
      async (algorithm) => {
        const [first, second] = fleet(order, { api: { ...WINDOWS[algorithm], key: "user.id", limit: 10 } });
        const held = await first.reserve("api", "ann", { cost: 5 });
        await second.consume("api", "ann", { cost: 2 });
        await held.settle(1);
        expect([await left(first, "api", "ann"), await left(second, "api", "ann")]).toEqual([7, 7]);
      },
    );

    test("slots of a sliding window that one wrote lapse in turn for the other", async () => {
      const [first, second] = fleet(order, { api: { key: "user.id", limit: 3, window: "1000s", slots: 1000 } });
      const spans = [];
      for (const limiter of [first, second, first]) {
        if (spans.length > 0) await sleep(1.1 * SECOND);
        const from = Date.now();
        await limiter.consume("api", "ann");
        spans.push({ from, to: Date.now() });
      }
      for (const limiter of [first, second]) {
        for (const [i, { from, to }] of spans.entries()) {
          const before = Date.now();
          const age = 1000 * SECOND - (await limiter.peek("api", "ann", { cost: i + 1 })).retryAfterMs;
          expect(age).toBeGreaterThanOrEqual(before - to);
          expect(age).toBeLessThanOrEqual(Date.now() - from);
        }
      }
    });

    test.for(Object.keys(WINDOWS))("under %s, failures on both add up to one lockout", async (algorithm) => {
      const login = {
        ...WINDOWS[algorithm],
        key: ["ip", "body.username"],
        count: "failures",
        limit: 4,
        lockout: "60d",
      };
      const limiters = fleet(order, { login });
      const lockouts = limiters.map((limiter) => eventsOf(limiter, "lockout"));
      const key = ["203.0.113.1", "ann"];
      for (const outcome of ["failure", "success"])
        for (const limiter of limiters) await (await limiter.reserve("login", key)).settle(outcome);

      const guesses = admitted(await atOnce(20, (i) => limiters[i % 2].reserve("login", key)));
      expect(guesses).toHaveLength(2);
      await guesses[0].settle("failure");
      expect(lockouts.flat()).toEqual([]);
      await guesses[1].settle("failure");
      expect(lockouts.flat()).toHaveLength(1);
      for (const limiter of limiters)
        expect((await limiter.reserve("login", key)).retryAfterMs).toBeGreaterThan(59 * 24 * HOUR);
    });

    test("the console of one finds and resets a lockout that the other started", async () => {
      const login = { key: ["ip", "body.username"], count: "failures", limit: 1, window: "1h", lockout: "2h" };
      const [first, second] = fleet(order, { login });
      const key = ["203.0.113.1", "ann"];
      await (await first.reserve("login", key)).settle("failure");
      expect((await first.reserve("login", key)).allowed).toBe(false);

      const token = "the-right-token-for-tests";
      const port = await listen(versions[order[1]].adminHandler(second, { token }));
      const json = { pairs: { "body.username": "ann" } };
      const ask = async (route) =>
        (await send(port, `POST /api/${route}`, { json, headers: { authorization: `Bearer ${token}` } })).json.budgets;
      await expect.poll(() => ask("inspect")).toMatchObject([{ rule: "login" }]);
      expect((await ask("reset"))[0].lockedForMs).toBeGreaterThan(HOUR);
      await expect.poll(async () => (await first.reserve("login", key)).allowed).toBe(true);
    });

    test("a reset on one is seen by the other within a second, under every algorithm", async () => {
      const names = Object.keys(ALGORITHMS);
      const rules = Object.fromEntries(names.map((name) => [name, { ...ALGORITHMS[name], key: "user.id", limit: 2 }]));
      const [first, second] = fleet(order, rules);
      for (const rule of names) {
        const ask = () => first[rule === "concurrency" ? "reserve" : "consume"](rule, "ann");
        expect(admitted(await times(3, ask)), rule).toHaveLength(2);
        expect(await second.reset(rule, "ann"), rule).toBe(true);
      }
      await sleep(1.1 * SECOND);
      for (const rule of names) {
        const ask = (i) => [first, second][i % 2][rule === "concurrency" ? "reserve" : "consume"](rule, "ann");
        expect(admitted(await times(4, ask)), rule).toHaveLength(2);
      }
    });

    test("a lease that one frees, or gives back on closing, is free at once for the other", async () => {
      const [first, second] = fleet(order, { jobs: { ...ALGORITHMS.concurrency, key: "user.id", limit: 3 } });
      const [job] = await times(2, () => first.reserve("jobs", "ann"));
      expect(admitted(await times(2, () => second.reserve("jobs", "ann")))).toHaveLength(1);
      await job.settle();
      expect(admitted(await times(2, () => second.reserve("jobs", "ann")))).toHaveLength(1);
      await first.close();
      expect(await left(second, "jobs", "ann")).toBe(1);
    });
  });

  test("both renew their leases side by side, but none that the other has reset", async () => {
    const limiters = fleet(ORDERS[0], { jobs: { ...ALGORITHMS.concurrency, key: "user.id", limit: 5 } });
    const [release, current] = limiters;
    const leftOnBoth = (key) => Promise.all(limiters.map((limiter) => left(limiter, "jobs", key)));
    const jobs = await times(2, (i) => limiters[i].reserve("jobs", "shared", { cost: i + 1 }));
    for (const [key, holder, resetter] of [
      ["reset by current", release, current],
      ["reset by release", current, release],
    ]) {
      await holder.reserve("jobs", key, { cost: 3 });
      await resetter.reset("jobs", key);
      await holder.reserve("jobs", key);
    }

    await sleep(LEASE_MS + RENEWAL_MS / 2);
    expect(await leftOnBoth("reset by current")).toEqual([4, 4]);
    expect(await leftOnBoth("reset by release")).toEqual([4, 4]);
    expect(await leftOnBoth("shared")).toEqual([2, 2]);
    await jobs[0].settle();
    expect(await leftOnBoth("shared")).toEqual([3, 3]);
    await jobs[1].settle();
    expect(await leftOnBoth("shared")).toEqual([5, 5]);
  });
});
