import { chmodSync, existsSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { sqliteStore } from "../../src/sqlite.ts";
import { tempFolder, testLimiter } from "../support/limiter.js";
import { runModule } from "../support/process.js";
import { databaseOn, sql, tempPath } from "../support/sqlite.js";

const rules = { r: { limit: 10, window: "1h" } };
const limiterOn = (path, options) => testLimiter({ rules }, { store: sqliteStore(path, options) }).limiter;
const filesBeside = (path) => readdirSync(dirname(path)).map((name) => join(dirname(path), name));
const modesBeside = (path) => filesBeside(path).map((file) => statSync(file).mode & 0o777);

/** In another process, so that nothing here holds the file open. */
const makeOurs = (path, statements = "") =>
  runModule(`import { sqliteStore } from "tidegate/sqlite"; import Libsql from "libsql";
    sqliteStore("${path}");
    new Libsql("${path}").exec("${statements}; PRAGMA wal_checkpoint(TRUNCATE)");`);

test("the file, its log and its index are the owner's alone, and hold no key", async () => {
  const path = tempPath();
  await limiterOn(path).consume("r", "ann@example.com");
  expect(modesBeside(path)).toEqual([0o600, 0o600, 0o600]);
  expect(filesBeside(path).filter((file) => readFileSync(file).includes("ann@"))).toEqual([]);

  for (const file of filesBeside(path)) chmodSync(file, 0o644);
  limiterOn(pathToFileURL(path));
  expect(modesBeside(path)).toEqual([0o600, 0o600, 0o600]);
});

test("counts are found again under the same secret, also by a store that was closed", async () => {
  const path = tempPath();
  const store = sqliteStore(path, { secret: "one" });
  const remaining = async (each) => {
    const { limiter } = testLimiter({ rules }, { store: each });
    return (await limiter.consume("r", "k").finally(limiter.close)).remaining;
  };
  expect([await remaining(store), await remaining(store)]).toEqual([9, 8]);
  expect(await remaining(sqliteStore(path, { secret: "one" }))).toBe(7);
  expect(await remaining(sqliteStore(path, { secret: "two" }))).toBe(9);
});

test.for([
  ["someone else's database", (path) => sql(path, "CREATE TABLE users (name)"), "another program's"],
  ["one with only an id", (path) => sql(path, "PRAGMA application_id = 7"), "another program's"],
  ["a newer format", (path) => makeOurs(path, "PRAGMA user_version = 2"), "has format 2"],
  ["a rules file", (path) => writeFileSync(path, "rules: {}\n"), "is no database"],
  ["a single byte", (path) => writeFileSync(path, "\n"), "is no database"],
  ["a file cut short", (path) => makeOurs(path).then(() => truncateSync(path, 3000)), "is damaged"],
])("%s is refused, and left as it was", async ([, make, cause]) => {
  const path = tempPath();
  await make(path);
  chmodSync(path, 0o644);
  const before = readFileSync(path);
  expect(() => sqliteStore(path)).toThrow(
    expect.objectContaining({ code: "TG_SQLITE_SETUP", message: expect.stringMatching(`${path} .*${cause}`) }),
  );
  expect([readFileSync(path).equals(before), statSync(path).mode & 0o777]).toEqual([true, 0o644]);
});

test("a path that leads nowhere, or a wrong option, is an error that makes no file", () => {
  const path = tempPath();
  expect(() => sqliteStore(join(path, "counts.db"))).toThrow("Its folder must exist");
  expect(() => sqliteStore(tempFolder())).toThrow("is no database");
  for (const wrong of ["", ":memory:", undefined, {}]) expect(() => sqliteStore(wrong)).toThrow("the path of a file");
  for (const options of [{ maxKeys: 0 }, { timeout: "1s" }, { secret: "" }, { prefix: "a" }])
    expect(() => sqliteStore(path, options)).toThrow(Object.keys(options)[0]);
  expect(existsSync(path)).toBe(false);
});

test("a step that throws leaves no lock behind, and a store may be closed twice", () => {
  const path = tempPath();
  const database = databaseOn({ system: () => 0, monotonic: () => 0 }, path);
  expect(() => database.transactSync(["k"], () => JSON.parse("{"))).toThrow("JSON");
  database.close();
  database.close();
  expect(limiterOn(path).consumeSync("r", "k").degraded).toBe(false);
});
