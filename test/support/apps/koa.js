import { bodyParser } from "@koa/bodyparser";
import Router from "@koa/router";
import Koa from "koa";
import { rateLimit } from "../../../src/adapters/koa.ts";
import { listen } from "../http.js";
import { CORS, ROUTES, signIn } from "./app.js";

export const koa = {
  name: "Koa",
  column: "koa",
  serve({ limiter, options, mountTwice, routes, handler }) {
    const app = Object.assign(new Koa(), { silent: true });
    app.use((ctx, next) => (ctx.set(...CORS), next()));
    if (mountTwice) app.use(rateLimit(limiter, { beforeAuth: true }));
    app.use((ctx, next) => {
      ctx.state.user = signIn(ctx.get("x-user"));
      return ctx.state.user?.rejected ? (ctx.status = 401) : next();
    });
    app.use(bodyParser()).use(rateLimit(limiter, options));
    const handle = (route) => async (ctx) => {
      const {
        status = 200,
        stream,
        location,
      } = await handler({
        route,
        path: ctx.url,
        headers: ctx.headers,
        decision: ctx.state.rateLimit,
      });
      ctx.status = status;
      if (location) ctx.set("location", location);
      ctx.body = stream ?? "done";
    };
    const router = new Router();
    for (const [method, pattern, name] of ROUTES) router[method](pattern.replace("*", "*rest"), handle(name));
    return listen(app.use(routes ? router.routes() : handle()).callback());
  },
};
