import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { postgresStore } from "../../src/postgres.ts";
import { storeContract } from "../../src/testing.ts";
import { freePort } from "../support/http.js";
import { pgBouncer, urlOf } from "../support/postgres-server.js";
import { noPgBouncer, noPostgres, postgresLimiter, sharedPostgres, testPool } from "../support/postgres.js";

const check = (name, run) => test(name, () => expect(run()).resolves.toBeUndefined());
const contractOn = (target) => storeContract(check, async () => postgresStore(await target(), { timeout: 5000 }));

describe.skipIf(noPostgres)("a URL", () => contractOn(async () => (await sharedPostgres()).url));

describe.skipIf(noPostgres)("a user's pool, with settings of its own", () => {
  const options = "-c default_transaction_isolation=serializable -c standard_conforming_strings=off";
  contractOn(async () => testPool((await sharedPostgres()).url, { options }));
});

describe.skipIf(noPgBouncer)("PgBouncer in transaction mode", () => {
  let bouncer;
  beforeAll(async () => void (bouncer = await pgBouncer(await freePort(), await sharedPostgres())));
  afterAll(() => bouncer?.remove());
  contractOn(() => bouncer.url);

  test.for([
    [{ password: "wrong" }, /user name and password/],
    [{ database: "absent" }, /database's name/],
  ])("%o is a set-up error", async ([login, advice]) => {
    const { limiter } = postgresLimiter(urlOf(bouncer, login), { r: { limit: 1, window: "1h" } });
    await expect(limiter.consume("r", "a")).rejects.toThrow(advice);
  });
});
