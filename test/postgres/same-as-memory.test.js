import { describe, expect, test } from "vitest";
import { postgresStore } from "../../src/postgres.ts";
import { startGateway } from "../support/cli.js";
import { listen, statusOf } from "../support/http.js";
import { atOnce, tally, times } from "../support/limiter.js";
import { freshPrefix, noPostgres, postgresOnTestClock, sharedPostgres } from "../support/postgres.js";
import { expectExactThroughKills, expectSameAsMemory } from "../support/shared-store-checks.js";

describe.skipIf(noPostgres)("on PostgreSQL", () => {
  test("random histories give the same decisions as in memory", () => expectSameAsMemory(postgresOnTestClock, 60));

  test("four processes stay exact while one is killed every 200 ms", async () => {
    const { url } = await sharedPostgres();
    const options = { prefix: freshPrefix(), timeout: 10_000 };
    const source = `
      import { postgresStore } from "tidegate/postgres";
      const store = postgresStore("${url}", ${JSON.stringify(options)})`;
    await expectExactThroughKills(source, postgresStore(url, options));
  });

  test("two gateways enforce one limit", async () => {
    const { url } = await sharedPostgres();
    const upstream = ["--upstream", `http://127.0.0.1:${await listen((request, response) => response.end())}`];
    const rules = { r: { limit: 25, window: "1h" } };
    const env = { TIDEGATE_POSTGRES_PREFIX: freshPrefix() };
    const gateways = await times(2, () => startGateway({ rules }, [...upstream, "--postgres", url], { env }));
    expect(tally(await atOnce(100, (i) => statusOf(gateways[i % 2].port, "/")))).toEqual({ 200: 25, 429: 75 });
  });
});
