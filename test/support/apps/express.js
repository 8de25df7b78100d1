import express5 from "express";
import express4 from "express4";
import { rateLimit } from "../../../src/adapters/express.ts";
import { listen } from "../http.js";
import { CORS, ROUTES, signIn } from "./app.js";
import { reply } from "./node.js";

function addRoutes(app, express, mounted, handle) {
  for (const [method, pattern, name] of ROUTES) {
    const path = express === express4 ? pattern : pattern.replace("*", "*rest");
    const [, prefix, rest] = /^(\/\w+)(.*)$/.exec(path);
    if (!mounted) app[method](path, handle(name));
    else if (name === "static") app.use(prefix, handle(name));
    else app.use(prefix, express.Router()[method](rest || "/", handle(name)));
  }
}

function expressApp(name, express, column, mounted = false) {
  const serve = ({ limiter, options, mountTwice, routes, handler }) => {
    const app = express().set("env", "test");
    app.use((request, response, next) => (response.setHeader(...CORS), next()));
    if (mountTwice) app.use(rateLimit(limiter, { beforeAuth: true }));
    app.use((request, response, next) => {
      request.user = signIn(request.headers["x-user"]);
      if (request.user?.rejected) response.sendStatus(401);
      else next();
    });
    app.use(express.json(), express.urlencoded({ extended: true }), rateLimit(limiter, options));
    const handle = (route) => async (request, response, next) => {
      try {
        reply(
          response,
          await handler({ route, path: request.originalUrl, headers: request.headers, decision: request.rateLimit }),
        );
      } catch (error) {
        next(error);
      }
    };
    if (routes) addRoutes(app, express, mounted, handle);
    else app.use(handle());
    return listen(app);
  };
  return { name, column, serve };
}

export const expressApps = [
  expressApp("Express 4", express4, "express4"),
  expressApp("Express 5", express5, "express5"),
];

export const mountedExpressApps = [
  expressApp("Express 4 with mounted routers", express4, "express4_mounted", true),
  expressApp("Express 5 with mounted routers", express5, "express5_mounted", true),
];
