import "reflect-metadata";
import { All, Controller, HttpException, Module, Req, Res, UseGuards } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ExpressAdapter } from "@nestjs/platform-express";
import { FastifyAdapter } from "@nestjs/platform-fastify";
import { onTestFinished } from "vitest";
import { RateLimitModule } from "../../../src/adapters/nestjs.ts";
import { LOOPBACK } from "../http.js";
import { CORS, signIn } from "./app.js";
import { reply } from "./node.js";

export const authGuard = {
  canActivate(context) {
    const request = context.switchToHttp().getRequest();
    request.user = signIn(request.headers["x-user"]);
    if (request.user?.rejected) throw new HttpException("Rejected", 401);
    return true;
  },
};

/** Applies decorators to a class and its methods, as the TypeScript compiler would. */
export function decorate(target, onClass, onMethods = {}) {
  for (const [name, decorators] of Object.entries(onMethods)) {
    Reflect.decorate(decorators, target.prototype, name, Object.getOwnPropertyDescriptor(target.prototype, name));
  }
  return Reflect.decorate(onClass, target);
}

export async function listenNest(metadata, platform = new ExpressAdapter()) {
  const app = await NestFactory.create(decorate(class App {}, [Module(metadata)]), platform, {
    logger: false,
    abortOnError: false,
  });
  app.use((request, response, next) => (response.setHeader(...CORS), next()));
  await app.listen(0, LOOPBACK);
  onTestFinished(() => (app.getHttpServer().closeAllConnections(), app.close()));
  return { app, port: app.getHttpServer().address().port };
}

function nestApp(name, Platform, everyPath, column) {
  const serve = async ({ limiter, options, handler }) => {
    class Everything {
      async handle(request, response) {
        try {
          const result = await handler({ path: request.url, headers: request.headers, decision: request.rateLimit });
          if (response.raw && result.location) response.header("location", result.location);
          if (response.raw) response.code(result.status ?? 200).send(result.stream ?? "done");
          else reply(response, result);
        } catch (error) {
          throw error.status ? new HttpException(error.message, error.status) : error;
        }
      }
    }
    Req()(Everything.prototype, "handle", 0);
    Res()(Everything.prototype, "handle", 1);
    decorate(Everything, [Controller(), UseGuards(authGuard)], { handle: [All(everyPath)] });
    const metadata = { imports: [RateLimitModule.forRoot({ limiter, ...options })], controllers: [Everything] };
    return (await listenNest(metadata, new Platform())).port;
  };
  return { name, routesLike: [column], serve };
}

export const nestApps = [
  nestApp("NestJS on Express", ExpressAdapter, "{*path}", "express5"),
  nestApp("NestJS on Fastify", FastifyAdapter, "*", "fastify5"),
];
