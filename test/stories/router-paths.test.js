import { describe, expect, test } from "vitest";
import { apps, routedApps, serve } from "../support/apps/index.js";
import { routerPaths } from "../support/cases.js";
import { sendRaw } from "../support/http.js";

const MATCHES = { login: "POST /api/login", user: "GET /users/:id", orgs: "GET /orgs/:a/:b", files: "GET /files/**" };
const exempt = ["/health", "/static/**"];
const handlerIn = (cell) => /^[a-z]+/.exec(cell)?.[0];

describe.for(routedApps)("$name", (app) => {
  test("the router does what the table says", async () => {
    let reached;
    const handler = ({ route }) => ((reached = route), {});
    const { port } = await serve(app, { rules: {} }, { routes: true, handler });
    for (const row of routerPaths.filter(({ target }) => !app.rewritesAbsoluteForm || !target.includes("://"))) {
      reached = undefined;
      await sendRaw(port, row.target);
      expect(reached, row.target).toBe(handlerIn(row[app.column]));
    }
  });

  test.for(Object.keys(MATCHES))("no spelling reaches the %s handler past its rule", async (name) => {
    const reached = [];
    const handler = ({ route }) => (reached.push(route), {});
    const { port } = await serve(
      app,
      { exempt, rules: { closed: { match: MATCHES[name], limit: 0, window: "1m" } } },
      { routes: true, handler },
    );
    for (const row of routerPaths) {
      const { status } = await sendRaw(port, row.target);
      if (handlerIn(row[app.column]) === name) expect(status, row.target).toBe(429);
      expect(status, row.target).toBeLessThan(500);
    }
    expect(reached).not.toContain(name);
    expect(reached).toContain("health");
  });

  test("all spellings of the login share the budget of its path", async () => {
    const { port } = await serve(
      app,
      { exempt, rules: { each: { key: ["ip", "path"], limit: 1, window: "1m" } } },
      { routes: true },
    );
    expect((await sendRaw(port, "POST /api/login")).status).toBe(200);
    for (const row of routerPaths.filter((row) => row[app.column] === "login")) {
      expect((await sendRaw(port, row.target)).status, row.target).toBe(429);
    }
  });
});

describe.for(apps.filter((app) => app.routesLike))("$name", (app) => {
  test("a target that its kind of router would take to a guarded handler is not passed on", async () => {
    let passed = 0;
    const rules = { closed: { match: Object.values(MATCHES), limit: 0, window: "1m" } };
    const { port } = await serve(app, { exempt, rules }, { handler: () => (passed++, {}) });
    for (const row of routerPaths.filter((row) => app.routesLike.some((column) => handlerIn(row[column]) in MATCHES))) {
      await sendRaw(port, row.target);
      expect(passed, row.target).toBe(0);
    }
    expect((await sendRaw(port, "GET /health")).status).toBe(200);
  });
});
