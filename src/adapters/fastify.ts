import type {
  FastifyInstance,
  FastifyPluginCallback,
  FastifyReply,
  FastifyRequest,
  HookHandlerDoneFunction,
} from "fastify";
import { TidegateError } from "../errors.js";
import { fastifyFramework } from "../http/fastify-request.js";
import { type Answer, Gate, isDenial } from "../http/gate.js";
import { watchResponse } from "../http/node-response.js";
import { type LimiterSource, type MountOptions, splitOptions } from "../http/options.js";
import { JSON_TYPE } from "../http/refusal.js";
import type { Circumstances } from "../http/request-subject.js";
import { type RequestDecision, visitOf } from "../http/visit.js";
import { andThen, attempt, type Eventually } from "../runtime.js";

export type { RequestDecision };

export interface RateLimitOptions extends MountOptions<FastifyRequest> {
  limiter: LimiterSource;
  /** Answers a denial, with the status and headers already set. Return `false` to have the usual body sent. */
  onDenied?: (request: FastifyRequest, reply: FastifyReply, decision: RequestDecision) => unknown;
}

/** Rules to apply beside those that match, or `false` for none at all. */
export type RouteRateLimit = string | readonly string[] | { rules: readonly string[] } | false;

declare module "fastify" {
  interface FastifyRequest {
    rateLimit: RequestDecision;
  }
  interface FastifyContextConfig {
    rateLimit?: RouteRateLimit;
  }
}

type Hook = (request: FastifyRequest, reply: FastifyReply, done: HookHandlerDoneFunction) => void;

function routeRules(setting: RouteRateLimit | undefined): Circumstances {
  if (setting === undefined) return {};
  if (setting === false) return { skip: "all" };
  const names: unknown = typeof setting === "object" && "rules" in setting ? setting.rules : setting;
  const apply = [names].flat();
  if (apply.every((name) => typeof name === "string")) return { apply };
  throw new TidegateError(
    "TG_BAD_OPTION",
    'config.rateLimit takes rule names, such as ["export"], or false. Limits go in the rules.',
  );
}

function register(app: FastifyInstance, given: RateLimitOptions | LimiterSource): void {
  const [source, options] = splitOptions<RateLimitOptions>(given);
  const gate = new Gate<FastifyRequest>(source, fastifyFramework, options);
  const decided = Symbol("decided");
  const hasOwnHook = Symbol("has its own hook");
  if (!app.hasRequestDecorator("rateLimit")) app.decorateRequest("rateLimit");
  app.decorateRequest(decided, false);

  /** Returns whether the request goes on. */
  const apply = (answer: Answer, request: FastifyRequest, reply: FastifyReply): Eventually<boolean> => {
    const { decision, headers, refusal } = answer;
    Reflect.set(request, decided, true);
    request.rateLimit = decision;
    for (const [name, value] of headers) reply.header(name, value);
    if (!refusal) {
      watchResponse(reply.raw, visitOf(request.raw));
      return true;
    }
    reply.code(refusal.status);
    // A reply is a thenable, so whatever comes back is not waited for unless it is a real promise.
    return andThen(
      options.onDenied && isDenial(answer) ? options.onDenied(request, reply, decision) : false,
      (result) => {
        if (result === false) reply.type(JSON_TYPE).send(refusal.body);
        return false;
      },
    );
  };

  /** All rules are decided together, by the first hook at which none needs anything that is missing. */
  const hookWithout =
    (...missing: NonNullable<Circumstances["missing"]>): Hook =>
    (request, reply, done) => {
      const check = (): Eventually<boolean> => {
        if (Reflect.get(request, decided)) return true;
        const circumstances = { missing, ...routeRules(request.routeOptions.config.rateLimit) };
        return andThen(
          gate.checkIfReady(request, visitOf(request.raw), circumstances),
          (answer) => !answer || apply(answer, request, reply),
        );
      };
      attempt(check, done, done);
    };

  app.addHook("onRequest", hookWithout("body", "user", "custom"));
  app.addHook("preValidation", options.beforeAuth ? hookWithout() : hookWithout("user", "custom"));
  if (options.beforeAuth) return;

  // Authentication may be a route's own preHandler, so the last try goes after those wherever we see the route being added.
  const lastTry = hookWithout();
  app.addHook("onRoute", (route) => {
    gate.checkNames(routeRules(route.config?.rateLimit).apply);
    route.preHandler = [route.preHandler ?? [], lastTry].flat();
    route.config = Object.assign({ [hasOwnHook]: true }, route.config);
  });
  app.addHook("preHandler", (request, reply, done) => {
    if (Reflect.get(request, decided) || hasOwnHook in request.routeOptions.config) done();
    else lastTry(request, reply, done);
  });
}

const plugin: FastifyPluginCallback<RateLimitOptions | Exclude<LimiterSource, { close: unknown }>> = (
  app,
  options,
  done,
) => {
  attempt(() => (register(app, options), true), done, done);
};

/** A plugin for Fastify 5. Like one wrapped by fastify-plugin, it guards the scope that registers it. */
export const rateLimit = Object.assign(plugin, {
  [Symbol.for("skip-override")]: true,
  [Symbol.for("plugin-meta")]: { name: "tidegate", fastify: "5.x" },
}) as typeof plugin;
