import { describe, expect, test } from "vitest";
import { apps, serve } from "../support/apps/index.js";
import { open, send, statusOf } from "../support/http.js";
import { atOnce, deferred, eventsOf, HOUR, MINUTE, tally, times } from "../support/limiter.js";

const login = {
  match: "POST /login",
  key: ["ip", "body.username"],
  limit: 5,
  window: "15m",
  count: "failures",
  clearOnSuccess: true,
  lockout: "1h",
};

async function loginService(app, rule = {}) {
  const service = { checks: 0, database: Promise.resolve() };
  const handler = async ({ headers, decision }) => {
    service.checks++;
    await service.database;
    const password = headers["x-password"];
    if (password === "crash") throw new Error("The database is down.");
    if (password === "thrown") throw Object.assign(new Error("Wrong password."), { status: 401 });
    if (password === "form") decision.fail();
    return { status: { right: 200, form: 200, moved: 302, malformed: 422 }[password] ?? 401 };
  };
  const context = await serve(app, { rules: { login: { ...login, ...rule } } }, { handler });
  const attempt = (username, password) => ({ json: { username }, headers: { "x-password": password } });
  return Object.assign(service, context, {
    attempt,
    lockouts: eventsOf(context.limiter, "lockout"),
    logIn: (username, password, line = "POST /login") => statusOf(context.port, line, attempt(username, password)),
    left: async (username) => (await context.limiter.peek("login", ["127.0.0.1", username], { cost: 0 })).remaining,
  });
}

describe.for(apps)("$name", (app) => {
  test("200 wrong passwords at once reach the check five times, and lock for an hour", async () => {
    const service = await loginService(app);
    const database = deferred();
    service.database = database.promise;
    let answered = 0;
    const guesses = atOnce(200, () => service.logIn("ann", "wrong").finally(() => answered++));
    await expect.poll(() => answered).toBe(195);
    expect(service.lockouts, "requests in flight").toEqual([]);
    database.resolve();

    expect(tally(await guesses)).toEqual({ 401: 5, 429: 195 });
    expect(service.checks).toBe(5);
    expect(service.lockouts).toMatchObject([{ rule: "login", durationMs: HOUR, key: { "body.username": "a***" } }]);
    expect((await send(service.port, "POST /login", service.attempt("ann", "right"))).headers["retry-after"]).toBe(
      "3600",
    );
    service.time.now += HOUR - 1;
    expect(await service.logIn("ann", "right")).toBe(429);
    service.time.now += 1;
    expect(await service.logIn("ann", "right")).toBe(200);
  });

  test("spellings of a name are one account", async () => {
    const service = await loginService(app);
    for (const name of ["Ann", " ann ", "ANN", "ａｎｎ", "ann\t"]) expect(await service.logIn(name, "wrong")).toBe(401);
    expect(await service.logIn("ann", "right")).toBe(429);
    expect(await service.logIn("bob", "right")).toBe(200);
    expect(await service.logIn(["ann"], "wrong")).toBe(400);
    expect(await service.logIn({ $ne: "" }, "wrong")).toBe(400);
  });

  test("successes cost nothing, and server errors keep their charge but never lock", async () => {
    const service = await loginService(app);
    expect(tally(await times(8, () => service.logIn("ann", "right")))).toEqual({ 200: 8 });
    expect(await times(6, (i) => service.logIn("ann", i < 2 ? "wrong" : "crash"))).toEqual([
      401, 401, 500, 500, 500, 429,
    ]);
    expect(service.lockouts).toEqual([]);
    service.time.now += 15 * MINUTE;
    expect(await service.logIn("ann", "right")).toBe(200);
  });

  test("a thrown 401, and fail() under a 200, are failures", async () => {
    const service = await loginService(app);
    expect(await times(6, (i) => service.logIn("ann", i % 2 ? "thrown" : "form"))).toEqual([
      200, 401, 200, 401, 200, 429,
    ]);
    expect(service.lockouts).toHaveLength(1);
  });

  test("only the statuses in failureStatus are failures", async () => {
    const service = await loginService(app, { failureStatus: [401, "3xx"] });
    await service.logIn("ann", "moved");
    await service.logIn("ann", "malformed");
    expect(await service.left("ann")).toBe(4);
  });

  test("nothing but the account's own login clears its count", async () => {
    const service = await loginService(app, { match: "/login" });
    await times(3, () => service.logIn("ann", "wrong"));
    await service.logIn("mallory", "right");
    await service.logIn("ann", "moved");
    await service.logIn("ann", "right", "OPTIONS /login");
    await service.logIn("ann", "right", "POST /login;answered-by-a-catch-all");
    expect(await service.left("ann")).toBe(2);
    await service.logIn("Ann", "right");
    expect(await service.left("ann")).toBe(2);
    await service.logIn("ann", "right");
    expect(await service.left("ann")).toBe(5);
  });

  test("a success with no account in it clears nothing", async () => {
    const service = await loginService(app);
    const passwords = ["wrong", "wrong", "wrong", "wrong", "right", "wrong", "right"];
    expect(await times(7, (i) => service.logIn(undefined, passwords[i]))).toEqual([401, 401, 401, 401, 200, 401, 429]);
  });

  test("a guesser who hangs up keeps the charge, and locks nobody", async () => {
    const service = await loginService(app, { limit: 2 });
    const database = deferred();
    service.database = database.promise;
    const guesses = ["right", "wrong"].map((password) =>
      open(service.port, "POST /login", service.attempt("ann", password)),
    );
    await expect.poll(() => service.checks).toBe(2);
    // A client that only closes may still be reading, and is judged by the answer that it gets.
    for (const guess of guesses) guess[app.answersHalfClosed ? "reset" : "hangUp"]();
    await times(2, () => service.logIn("ann", "right"));
    database.resolve();
    expect(await service.logIn("ann", "right")).toBe(429);
    expect(service.lockouts).toEqual([]);
  });
});
