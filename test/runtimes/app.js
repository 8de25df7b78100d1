// The core with the Hono and fetch adapters, as Bun, Deno and workerd each load it.
import { Hono } from "hono";
import { createLimiter } from "../../dist/index.mjs";
import { rateLimit as wrap } from "../../dist/fetch.mjs";
import { rateLimit } from "../../dist/hono.mjs";

const limiter = createLimiter({
  rules: {
    window: { match: "/:adapter/window", key: ["ip", "path"], limit: 2, window: "1m" },
    month: {
      match: "/:adapter/month",
      key: "path",
      algorithm: "calendar",
      limit: 1,
      period: "month",
      timeZone: "Asia/Shanghai",
    },
    slot: { match: "/:adapter/slot", algorithm: "concurrency", limit: 1 },
    login: { match: "/:adapter/login", key: ["path", "body.name"], limit: 1, window: "1m", count: "failures" },
  },
});
const statusFor = (url) => (url.endsWith("login") ? 401 : 200);
const body = (request) => request.json();

/** `ip` is only needed where the runtime gives no address. */
export function createApp(ip) {
  const hono = new Hono()
    .use(rateLimit(limiter, { ip, body: (c) => body(c.req) }))
    .all("*", (c) => c.text("ok", statusFor(c.req.url)));
  const handler = async (request) => new Response(await request.text(), { status: statusFor(request.url) });
  const plain = wrap(limiter, handler, { ip: () => "203.0.113.1", body });
  return (request, env) => (request.url.includes("/hono/") ? hono.fetch(request, env) : plain(request));
}

export default { fetch: createApp((c) => c.req.header("cf-connecting-ip") ?? "203.0.113.1") };
