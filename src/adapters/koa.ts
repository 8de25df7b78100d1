import type { Context, Middleware } from "koa";
import { frameworkTrust } from "../http/client-address.js";
import { Gate, isDenial } from "../http/gate.js";
import type { Framework } from "../http/incoming.js";
import { NodeIncoming, parsedBody } from "../http/node-request.js";
import { setHeaders, watchResponse } from "../http/node-response.js";
import type { LimiterSource, MountOptions } from "../http/options.js";
import { JSON_TYPE } from "../http/refusal.js";
import { type RequestDecision, visitOf } from "../http/visit.js";

export type { RequestDecision };

export interface RateLimitOptions extends MountOptions<Context> {
  /** Runs on a denial, with the status and headers set. If it sets no `ctx.body`, the usual one is sent. */
  onDenied?: (ctx: Context, decision: RequestDecision) => unknown;
}

declare module "koa" {
  interface DefaultState {
    rateLimit: RequestDecision;
  }
}

const koaFramework: Framework<Context> = {
  incoming: (ctx) => new NodeIncoming(ctx.req, ctx.originalUrl),
  user: (ctx): unknown => ctx.state.user,
  body: (ctx) => parsedBody(ctx.req, (ctx.request as { body?: unknown }).body),
  bodyAdvice: 'Mount the body parser before rateLimit, or pass a "body" function.',
  params: (ctx): unknown => ctx.params,
  // Without maxIpsCount, Koa believes the leftmost address.
  trust: ({ app }) =>
    app.proxy && /^x-forwarded-for$/i.test(app.proxyIpHeader) ? frameworkTrust(app.maxIpsCount) : undefined,
};

/** Middleware for Koa 3. */
export function rateLimit(source: LimiterSource, options: RateLimitOptions = {}): Middleware {
  const gate = new Gate(source, koaFramework, options);
  return async (ctx: Context, next) => {
    const visit = visitOf(ctx.req);
    const answer = await gate.check(ctx, visit);
    const { decision, headers, refusal } = answer;
    ctx.state.rateLimit = decision;
    setHeaders(ctx.res, headers);
    if (refusal) {
      ctx.status = refusal.status;
      if (isDenial(answer)) await options.onDenied?.(ctx, decision);
      if (ctx.body !== undefined) return;
      ctx.type = JSON_TYPE;
      ctx.body = refusal.body;
      return;
    }
    watchResponse(ctx.res, visit);
    try {
      await next();
    } catch (error) {
      visit.threw(error);
      // Koa's own error response drops every header but the error's.
      if (error instanceof Error)
        Reflect.set(error, "headers", {
          ...(error as { headers?: object }).headers,
          ...Object.fromEntries(visit.answer!.headers),
        });
      throw error;
    } finally {
      if (ctx.respond !== false) visit.handlerReturned();
    }
  };
}
