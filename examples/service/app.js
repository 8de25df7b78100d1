import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import express from "express";
import { adminHandler } from "tidegate/admin";
import { rateLimit } from "tidegate/express";

const USERS = new Map([
  ["Bearer free-key", { id: "ann", plan: "free" }],
  ["Bearer pro-key", { id: "bob", plan: "pro" }],
]);

const LOGIN_FORM = `<!doctype html><title>Log in</title><form method="post">
<label>User name <input name="username"></label> <label>Password <input name="password" type="password"></label>
<button>Log in</button></form><p>Every account's password is open-sesame.</p>`;

function authenticate(req, res, next) {
  req.user = USERS.get(req.headers.authorization);
  if (req.user || !/^\/(api|export)\//i.test(req.path)) next();
  else res.status(401).json({ error: "Send Authorization: Bearer free-key, or pro-key." });
}

export function createApp(limiter, adminToken) {
  const app = express();
  app.use("/admin", adminHandler(limiter, { token: adminToken })); // first, so that no rule can shut the operator out
  app.use(express.json(), express.urlencoded());
  app.use(rateLimit(limiter, { beforeAuth: true })); // so that rejected keys count too
  app.use(authenticate);
  app.use(rateLimit(limiter)); // the rules that read user.*

  app.get("/health", (req, res) => res.send("ok\n"));
  app.use("/static", express.static(fileURLToPath(new URL("public", import.meta.url))));
  app.get(["/", "/hello", "/search"], (req, res) => res.json({ remaining: req.rateLimit.remaining }));
  app.get("/login", (req, res) => res.send(LOGIN_FORM));
  app.post("/login", (req, res) => res.sendStatus(req.body?.password === "open-sesame" ? 200 : 401));
  app.post("/sms", (req, res) => res.json({ sent: true }));
  app.get("/export/:report", async (req, res) => {
    await sleep(2000);
    res.type("csv").send("month,total\n2027-01,42\n");
  });
  app.all("/api/*rest", (req, res) => res.json({ user: req.user.id, remaining: req.rateLimit.remaining }));
  return app;
}
