import type { IncomingMessage, ServerResponse } from "node:http";
import { json } from "node:stream/consumers";
import { Registry } from "prom-client";
import * as z from "zod";
import { checkOptionNames, messageOf, TidegateError } from "../errors.js";
import { clientOf } from "../http/request/client-address.js";
import { connectFramework, type ConnectRequest } from "../http/request/connect-request.js";
import { sendRefusal } from "../http/response/node-response.js";
import { JSON_TYPE, refusal } from "../http/response/refusal.js";
import { engineOf } from "../limiter/create-limiter.js";
import type { Engine } from "../limiter/engine.js";
import type { Limiter } from "../limiter/limiter.js";
import { printable } from "../text.js";
import { Activity } from "./activity.js";
import type { ResetRequest } from "./api.js";
import { CONSOLE_PAGE, CONSOLE_POLICY } from "./console-page.js";
import { type AnyRegistry, registerMetrics } from "./metrics.js";
import { type Health, healthOf, statusOf } from "./status.js";
import { Support } from "./support.js";
import { requireToken, TokenCheck } from "./token.js";

export interface AdminOptions {
  /** Default: `TIDEGATE_ADMIN_TOKEN`. */
  token?: string | undefined;
  /** The prom-client registry that the limiter's metrics join, and that `/metrics` serves. Default: one of its own. */
  registry?: AnyRegistry;
  /** Where the handler is mounted, if the framework leaves that in `req.url`. */
  basePath?: string;
}

export type AdminHandler = (request: IncomingMessage, response: ServerResponse) => void;

type Content = readonly [type: string, body: string];
type Route = (request: IncomingMessage, client: string) => Content | Promise<Content>;

/** What the handler shows: one process, or all of a gateway's workers. */
export interface View {
  readonly activity: Activity;
  health(): Health;
  metrics(): Promise<Content>;
}

const MAX_BODY_BYTES = 16_384;
const SHORT_TOKEN_LENGTH = 16;
const OTHER_SITE = refusal(403, "Other sites may not call the admin API.");

const text = z.string().optional();
const requestType = z.strictObject({
  search: text,
  pairs: z.record(z.string(), z.string()).optional(),
  client: text,
  only: text,
});
const asJson = (value: object): Content => [JSON_TYPE, JSON.stringify(value)];

async function readRequest(request: ConnectRequest): Promise<ResetRequest> {
  const isSmall = Number(request.headers["content-length"]) <= MAX_BODY_BYTES;
  // The app's own parser may have come first.
  const body = isSmall && (request.readableEnded ? request.body : await json(request).catch(() => undefined));
  const parsed = requestType.safeParse(body);
  if (parsed.success) return parsed.data;
  throw new TidegateError(
    "TG_BAD_OPTION",
    'Send JSON of up to 16 KiB with a Content-Length, such as {"pairs":{"body.username":"ann"}}.',
  );
}

function send(response: ServerResponse, [type, body]: Content): void {
  const headers = {
    "Content-Type": type,
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONSOLE_POLICY,
    "X-Content-Type-Options": "nosniff",
  };
  response.writeHead(200, headers).end(body);
}

/** The console, its API, `/metrics` and `/healthz`, for `node:http` or Express. Throws if there is no token. */
export function adminHandler(limiter: Limiter, options: AdminOptions = {}): AdminHandler {
  checkOptionNames("adminHandler", options, ["token", "registry", "basePath"]);
  const { registry = new Registry(), basePath = "" } = options;
  const engine = engineOf(limiter);
  const token = requireToken(options.token);
  registerMetrics(limiter, registry);
  return handlerFor(engine, token, viewOfProcess(engine, registry), basePath);
}

export function viewOfProcess(engine: Engine, registry: AnyRegistry): View {
  return {
    activity: new Activity(engine),
    health: () => engine,
    metrics: async () => [registry.contentType, await registry.metrics()],
  };
}

export function handlerFor(engine: Engine, token: string, view: View, basePath = ""): AdminHandler {
  if (token.length < SHORT_TOKEN_LENGTH)
    engine.warn(`The admin token is short enough to guess. Use ${SHORT_TOKEN_LENGTH} random characters or more.`);
  const tokenCheck = new TokenCheck(token);
  const { activity } = view;
  const support = new Support(engine, activity, token);

  const open = new Map<string, () => Content>([
    ["GET /", () => ["text/html; charset=utf-8", CONSOLE_PAGE]],
    // A degraded limiter still serves, and restarting it would not bring its store back.
    ["GET /healthz", () => asJson(healthOf(view.health()))],
  ]);
  const guarded = new Map<string, Route>([
    ["GET /metrics", () => view.metrics()],
    ["GET /api/status", () => asJson(statusOf(engine, activity, view.health()))],
    ["POST /api/inspect", async (request) => asJson(await support.inspect(await readRequest(request)))],
    ["POST /api/reset", async (request, client) => asJson(await support.reset(await readRequest(request), client))],
  ]);
  const notFound = refusal(404, `The routes are: ${[...open.keys(), ...guarded.keys()].join(", ")}.`);

  const serve = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const path = (request.url ?? "/").replace(/\?.*/, "");
    const base = basePath.replace(/\/$/, "");
    const name = `${request.method === "HEAD" ? "GET" : request.method!} ${(path.startsWith(base) ? path.slice(base.length) : path) || "/"}`;
    // An app's CORS middleware is not meant for these routes.
    response.removeHeader("Access-Control-Allow-Origin");
    const page = open.get(name);
    if (page) {
      send(response, page());
      return;
    }
    const client = clientOf(
      connectFramework.incoming(request),
      engine.ruleSet.trust ?? connectFramework.trust?.(request),
      engine.ruleSet,
    ).id;
    const isOtherSite = request.headers["sec-fetch-site"]?.endsWith("-site");
    const refused = isOtherSite ? OTHER_SITE : tokenCheck.refuse(request.headers.authorization, client);
    const route = guarded.get(name);
    if (refused || !route) sendRefusal(response, refused ?? notFound);
    else send(response, await route(request, client));
  };

  return (request, response) => {
    serve(request, response).catch((error: unknown) => {
      const isCallersFault = (error as Partial<TidegateError>).code?.startsWith("TG_BAD_");
      sendRefusal(response, refusal(isCallersFault ? 400 : 500, printable(messageOf(error))));
    });
  };
}
