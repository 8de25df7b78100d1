import { describe, expect, test } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { send, statusOf } from "../support/http.js";
import { atOnce, DAY, MINUTE, tally, times } from "../support/limiter.js";

const rules = {
  "sms-minute": { match: "POST /sms", key: "body.phone", limit: 1, window: "1m", onStoreError: "deny" },
  "sms-day": { match: "POST /sms", key: "body.phone", limit: 5, window: "1d" },
  "sms-ip": { match: "POST /sms", key: "ip", limit: 20, window: "1d" },
};
const json = { phone: "13800000000" };

describe.for(apps)("$name", (app) => {
  test("20 requests at once send one code, and spend one of the day's five", async () => {
    const { port, limiter } = await serve(app, { rules });
    expect(tally(await atOnce(20, () => statusOf(port, "POST /sms", { json })))).toEqual({ 200: 1, 429: 19 });
    expect((await limiter.peek("sms-day", json.phone, { cost: 0 })).remaining).toBe(4);
    expect((await limiter.peek("sms-ip", "127.0.0.1", { cost: 0 })).remaining).toBe(19);
  });

  test("with two limits spent, the wait is the longer one", async () => {
    const { port, time } = await serve(app, { rules });
    await times(5, () => ((time.now += 3 * 60 * MINUTE), send(port, "POST /sms", { json })));
    const denied = await send(port, "POST /sms", { json });
    expect(denied.json).toMatchObject({ rule: "sms-day", retryAfter: DAY / 2000 });
    expect(denied.headers["retry-after"]).toBe("43200");
  });

  test("a number, a string and a form field are one phone", async () => {
    const { port } = await serve(app, { rules });
    expect(await statusOf(port, "POST /sms", { json })).toBe(200);
    expect(await statusOf(port, "POST /sms", { json: { phone: 13800000000 } })).toBe(429);
    expect(await statusOf(port, "POST /sms", { form: "phone=13800000000+" })).toBe(429);
    expect(await statusOf(port, "POST /sms", { form: "phone=1&phone=13800000000" })).toBe(400);
  });

  test("a body that nobody parsed is refused, and the log says once what to do", async () => {
    const { port, logs } = await serve(app, { rules });
    const unparsed = { body: JSON.stringify(json), headers: { "content-type": "text/plain" } };
    expect(await times(2, () => statusOf(port, "POST /sms", unparsed))).toEqual([415, 415]);
    expect(await statusOf(port, "POST /other", unparsed)).toBe(200);
    expect(logs).toEqual([expect.stringContaining("body.phone")]);
  });
});
