import { Hono } from "hono";
import { describe, expect, test } from "vitest";
import { rateLimit as wrap } from "../../src/adapters/fetch.ts";
import { rateLimit } from "../../src/adapters/hono.ts";
import { testLimiter, times } from "../support/limiter.js";

const request = () => new Request("http://app.example/");
const failed = (error) => new Response(error.code, { status: 500 });
const once = { limit: 1, window: "1m" };

/** Each gives a function that sends one request. */
const ADAPTERS = {
  fetch: (limiter, handler, options) => {
    const limited = wrap(limiter, (given) => handler(given.rateLimit), options);
    return () => limited(request()).catch(failed);
  },
  Hono: (limiter, handler, options) => {
    const app = new Hono().onError(failed).use(rateLimit(limiter, options));
    app.get("/", (c) => handler(c.get("rateLimit")));
    return async () => app.fetch(request());
  },
};

describe.for(Object.keys(ADAPTERS))("%s", (name) => {
  const serve = (rule, handler, ip) => {
    const { limiter, logs } = testLimiter({ rules: { login: rule } });
    return { logs, send: ADAPTERS[name](limiter, handler, { ip }) };
  };
  const showIp = ({ ip }) => new Response(String(ip));

  test.for([["198.51.100.1, 203.0.113.1"], [["203.0.113.1"]], ["unknown"], ["203.0.113.0/24"], [" "], [7], [null]])(
    "an ip of %j is an error for a rule that needs one, and for nothing else",
    async ([given]) => {
      expect(await (await serve(once, showIp, () => given).send()).text()).toBe("TG_NO_ADDRESS");
      expect(await (await serve({ ...once, key: [] }, showIp, () => given).send()).text()).toBe("undefined");
    },
  );

  test("every spelling of one address is one client", async () => {
    const spellings = ["203.0.113.1", " 203.0.113.1", "203.0.113.1:50001", "[::ffff:203.0.113.1]:443"];
    const { send } = serve(once, showIp, () => spellings.pop());
    expect(await times(4, async () => (await send()).status)).toEqual([200, 429, 429, 429]);
  });

  test("an ip function that fails breaks no rule that needs no address", async () => {
    const ip = () => {
      throw new Error("No address here.");
    };
    expect((await serve({ ...once, key: [] }, (decision) => Response.json(decision), ip).send()).status).toBe(200);
  });

  describe.for(["x-middleware-next", "x-middleware-rewrite"])("as Next.js middleware that sets %s", (header) => {
    const passOn = () => new Response(null, { headers: { [header]: "1" } });
    const ip = () => "203.0.113.1";

    test.for([
      { ...once, count: "failures" },
      { ...once, count: "successes" },
      { algorithm: "concurrency", limit: 1 },
    ])("%j is an error each time, and only a log line in shadow", async (rule) => {
      for (const response of await times(2, serve(rule, passOn, ip).send)) {
        expect([await response.text(), response.headers.has(header)]).toEqual(["TG_UNSEEN_ANSWER", false]);
      }
      const { send, logs } = serve({ ...rule, mode: "shadow" }, passOn, ip);
      expect(await times(2, async () => (await send()).headers.get(header))).toEqual(["1", "1"]);
      expect(logs).toEqual([expect.stringContaining("TG_UNSEEN_ANSWER")]);
    });

    test("a plain rule limits", async () => {
      const [first, second] = await times(2, serve(once, passOn, ip).send);
      expect([first.headers.get(header), second.status]).toEqual(["1", 429]);
    });
  });
});

test("a handler that returns nothing is told what to return", async () => {
  await expect(wrap({ ...once, key: [] }, () => {})(request())).rejects.toThrow("NextResponse.next()");
});
