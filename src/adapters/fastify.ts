import type {
  FastifyInstance,
  FastifyPluginCallback,
  FastifyReply,
  FastifyRequest,
  HookHandlerDoneFunction,
  RouteHandlerMethod,
} from "fastify";
import { TidegateError } from "../errors.js";
import { fastifyFramework } from "../http/fastify-request.js";
import { type Answer, Gate, isDenial } from "../http/gate.js";
import { watchResponse } from "../http/node-response.js";
import { type LimiterSource, type MountOptions, splitOptions } from "../http/options.js";
import { JSON_TYPE } from "../http/refusal.js";
import type { Circumstances } from "../http/request-subject.js";
import { type RequestDecision, visitOf } from "../http/visit.js";
import { isMap } from "../rules/problems.js";
import { andThen, attempt, type Eventually } from "../runtime.js";

export type { RequestDecision };

export interface RateLimitOptions extends MountOptions<FastifyRequest> {
  limiter: LimiterSource;
  /** Answers a denial, with the status and headers already set. It may return the payload, or `false` for the usual one. */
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

const flagsOf = (request: object): Record<symbol, boolean> => request as Record<symbol, boolean>;

function withRouteRules(circumstances: Circumstances, setting: RouteRateLimit | undefined): Circumstances {
  if (setting === undefined) return circumstances;
  if (setting === false) return { ...circumstances, skip: "all" };
  const names: unknown = typeof setting === "object" && "rules" in setting ? setting.rules : setting;
  const apply = [names].flat();
  if (apply.every((name) => typeof name === "string")) return { ...circumstances, apply };
  throw new TidegateError(
    "TG_BAD_OPTION",
    'config.rateLimit takes rule names, such as ["export"], or false. Limits go in the rules.',
  );
}

/** Fastify sends nothing for a handler that returns after its client has left, so the slot would stay held. */
function reportingReturn(handler: RouteHandlerMethod): RouteHandlerMethod {
  return function (request, reply) {
    const visit = visitOf(request.raw);
    if (!visit.holdsSlot) return handler.call(this, request, reply);
    // A handler that awaits its reply is woken by a hang-up, while its work goes on.
    let awaitsReply = false;
    const then = reply.then.bind(reply);
    const watchedThen: FastifyReply["then"] = (fulfilled, rejected) => {
      awaitsReply = true;
      then(fulfilled, rejected);
    };
    reply.then = watchedThen;
    const result = handler.call(this, request, reply);
    if (!(result instanceof Promise)) return result;
    return result.finally(() => {
      if (!awaitsReply) visit.handlerReturned();
    });
  };
}

/** Gives whether the request goes on. */
function act(
  answer: Answer,
  request: FastifyRequest,
  reply: FastifyReply,
  onDenied: RateLimitOptions["onDenied"],
): Eventually<boolean> {
  const { decision, headers, refusal } = answer;
  request.rateLimit = decision;
  for (const [name, value] of headers) reply.header(name, value);
  if (!refusal) {
    watchResponse(reply.raw, visitOf(request.raw));
    return true;
  }
  reply.code(refusal.status);
  return andThen(onDenied && isDenial(answer) ? onDenied(request, reply, decision) : false, (result) => {
    if (result === false) reply.type(JSON_TYPE).send(refusal.body);
    else if (typeof result === "string" || (isMap(result) && result.constructor === Object)) reply.send(result);
    return false;
  });
}

function register(app: FastifyInstance, given: RateLimitOptions | LimiterSource): void {
  const [source, options] = splitOptions<RateLimitOptions>(given);
  const gate = new Gate<FastifyRequest>(source, fastifyFramework, options);
  const decided = Symbol("decided");
  const hasOwnHook = Symbol("has its own hook");
  if (!app.hasRequestDecorator("rateLimit")) app.decorateRequest("rateLimit");
  app.decorateRequest(decided, false);

  /** The rules are decided together, by the first hook at which none lacks anything. A `beforeAuth` mount cannot wait for that. */
  const hookWithout = (...missing: NonNullable<Circumstances["missing"]>): Hook => {
    const partial = options.beforeAuth === true && missing.length > 0;
    const signedOut = { missing, partial };
    const signedIn = options.user ? signedOut : { missing: missing.filter((what) => what !== "user"), partial };
    return (request, reply, done) => {
      const check = (): Eventually<boolean> => {
        const circumstances = withRouteRules(
          fastifyFramework.user(request) ? signedIn : signedOut,
          request.routeOptions.config.rateLimit,
        );
        return andThen(gate.checkIfReady(request, visitOf(request.raw), circumstances), (answer) => {
          flagsOf(request)[decided] = answer !== undefined && !partial;
          return !answer || act(answer, request, reply, options.onDenied);
        });
      };
      if (flagsOf(request)[decided]) done();
      else attempt(check, done, done);
    };
  };

  app.addHook("onRequest", hookWithout("body", "user", "custom"));
  app.addHook("preValidation", options.beforeAuth ? hookWithout() : hookWithout("user", "custom"));
  app.addHook("onError", (request, _reply, error, done) => {
    visitOf(request.raw).threw(error);
    done();
  });
  if (options.beforeAuth) return;

  // Authentication may be a route's own preHandler, so the last try goes after those wherever we see the route being added.
  const lastTry = hookWithout();
  app.addHook("onRoute", (route) => {
    gate.checkNames(withRouteRules({}, route.config?.rateLimit).apply);
    route.preHandler = [route.preHandler ?? [], lastTry].flat();
    route.handler = reportingReturn(route.handler);
    route.config = Object.assign({ [hasOwnHook]: true }, route.config);
  });
  app.addHook("preHandler", (request, reply, done) => {
    if (flagsOf(request)[decided] || hasOwnHook in request.routeOptions.config) done();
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
