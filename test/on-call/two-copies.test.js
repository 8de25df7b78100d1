import { createRequire } from "node:module";
import { expect, test } from "vitest";
import { memoryStore } from "../../src/index.ts";
import { testLimiter } from "../support/limiter.js";

// The built package is a second copy, as in an app that uses both `import` and `require`.
const require = createRequire(import.meta.url);
const config = { rules: { api: { key: "header.x-api-key", limit: 5, window: "1h" } } };

test("a block holds for another copy's limiter on the same memory store", async () => {
  const store = memoryStore();
  const { limiter } = testLimiter(config, { store });
  const other = require("../../dist/index.cjs").createLimiter(config, { store });
  await limiter.block({ "header.x-api-key": "k" }, { for: "1h" });
  expect(other.consumeSync("api", "k").rule).toBe("(block)");
});

test("a block on a path fails no request that another copy's adapter cannot read", async () => {
  const { limiter } = testLimiter(config);
  await limiter.block({ path: "/export/**", "header.x-api-key": "other" }, { for: "1h" });
  const handler = require("../../dist/fetch.cjs").rateLimit(limiter, () => new Response("ok"));
  const url = `http://localhost/${"a/%252e%252e/;x//".repeat(500)}`;
  expect((await handler(new Request(url, { headers: { "x-api-key": "k" } }))).status).toBe(200);
});
