import { PassThrough } from "node:stream";
import { describe, expect, test } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { open, send, statusOf } from "../support/http.js";
import { deferred, times } from "../support/limiter.js";

const rule = { match: "GET /export/:report", key: "header.x-account", algorithm: "concurrency", limit: 2 };
const acme = { headers: { "x-account": "acme" } };

async function exportService(app, settings = {}) {
  const jobs = [];
  const handler = ({ path }) => {
    if (path.endsWith("/quick")) return {};
    jobs.push(deferred());
    return jobs.at(-1).promise;
  };
  const context = await serve(app, { rules: { export: { ...rule, ...settings } } }, { handler });
  const free = async () => (await context.limiter.peek("export", "acme", { cost: 0 })).remaining;
  const begin = async () => {
    const count = jobs.length;
    const client = open(context.port, "/export/sales", acme);
    await expect.poll(() => jobs.length).toBe(count + 1);
    return { ...client, finish: jobs.at(-1).resolve };
  };
  /** Two round trips, after which the server has seen whatever came before them. */
  const catchUp = () => times(2, () => statusOf(context.port, "/quick"));
  return { ...context, free, begin, catchUp };
}

describe.for(apps)("$name", (app) => {
  test("two exports run and a third is denied, also after their clients hang up", async () => {
    const { port, begin, free, catchUp } = await exportService(app);
    const running = await times(2, begin);
    const third = await send(port, "/export/quick", acme);
    expect([third.status, third.headers["retry-after"]]).toEqual([429, "1"]);

    for (const job of running) job.hangUp();
    await catchUp();
    expect(await statusOf(port, "/export/quick", acme)).toBe(429);
    running[0].finish({});
    await expect.poll(free).toBe(1);
    running[1].finish({ stream: new PassThrough().end("too late") });
    await expect.poll(free).toBe(2);
  });

  test("a slot comes back when the handler ends or throws, and after a HEAD", async () => {
    const { port, begin, free } = await exportService(app);
    const [ends, throws] = await times(2, begin);
    ends.finish({});
    throws.finish(Promise.reject(new Error("The query failed.")));
    expect([(await ends.response).statusCode, (await throws.response).statusCode]).toEqual([200, 500]);
    expect(await statusOf(port, "HEAD /export/quick", acme)).toBe(200);
    await expect.poll(free).toBe(2);
  });

  test.for(["ends", "is cut by the client", "fails"])("a stream holds its slot until it %s", async (ending) => {
    const { begin, free, catchUp } = await exportService(app);
    const job = await begin();
    const stream = new PassThrough();
    stream.write("first rows");
    job.finish({ stream });
    (await job.response).on("error", () => {}).resume();
    await catchUp();
    expect(await free()).toBe(1);

    if (ending === "ends") stream.end();
    else if (ending === "fails") stream.destroy(new Error("The cursor was lost."));
    else job.hangUp();
    await expect.poll(free).toBe(2);
  });

  test("a slot whose client and handler are both gone is freed after abandonAfter, and only once", async () => {
    const { begin, free, catchUp } = await exportService(app, { abandonAfter: "50ms" });
    const [abandoned] = await times(2, begin);
    abandoned.hangUp();
    await expect.poll(free).toBe(1);
    abandoned.finish({});
    await catchUp();
    expect(await free()).toBe(1);
  });

  test("no order of hang-up, reset and reload leaks a slot or frees one twice", async () => {
    const { limiter, begin, free, catchUp } = await exportService(app);
    const steps = {
      h: (job) => job.hangUp(),
      r: () => limiter.reset("export", "acme"),
      u: () => limiter.update({ rules: { export: rule } }),
    };
    for (const order of ["hru", "hur", "rhu", "ruh", "uhr", "urh"]) {
      const old = await begin();
      for (const step of order) await steps[step](old);
      const fresh = await begin();
      old.finish({});
      await catchUp();
      expect(await free(), order).toBe(1);
      fresh.finish({});
      await expect.poll(free).toBe(2);
    }
  });
});
