import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { type Command, InvalidArgumentError, Option } from "commander";
import { messageOf } from "../errors.js";
import { unenforceable } from "../gateway/enforceable.js";
import { ForwardAuth } from "../gateway/forward-auth.js";
import { engineOf } from "../limiter/create-limiter.js";
import { followRules } from "../limiter/from-file.js";
import type { Limiter } from "../limiter/limiter.js";
import type { Store } from "../stores/contract.js";
import { durationOption, parseHttpUrl, parsePort, rulesOption } from "./arguments.js";

interface ServeOptions {
  rules: string;
  host: string;
  port: number;
  adminPort?: number;
  upstream?: URL;
  forwardAuth?: true;
  redis?: string;
  redisPrefix?: string;
  upstreamTimeout: number;
  clientTimeout: number;
  shutdownTimeout: number;
}

function parseUpstream(text: string): URL {
  const url = parseHttpUrl(text);
  if (url.href === `${url.origin}/`) return url;
  throw new InvalidArgumentError("Give only the scheme, host and port: paths and headers are passed on unchanged.");
}

async function storeFor({ redis, redisPrefix }: ServeOptions): Promise<Store | undefined> {
  if (!redis) return undefined;
  const { redisStore } = await import("../redis.js");
  const secret = process.env.TIDEGATE_REDIS_SECRET;
  return redisStore(redis, { prefix: redisPrefix, secret: secret === "" ? undefined : secret });
}

/** Fails now on a wrong Redis password, rather than on every request. */
async function tryStore(limiter: Limiter): Promise<void> {
  const [rule] = engineOf(limiter).ruleSet.rules;
  if (rule)
    await limiter.peek(
      rule.name,
      rule.key.map(() => ""),
    );
}

/** Resolves to the server's URL. */
async function listen(server: Server, host: string, port: number): Promise<string> {
  await once(server.listen(port, host), "listening").catch((error: unknown) => {
    throw new Error(`Cannot listen on ${host}, port ${port} (${messageOf(error)}). Choose another host or port.`);
  });
  const { address, port: chosen } = server.address() as AddressInfo;
  return `http://${address.includes(":") ? `[${address}]` : address}:${chosen}`;
}

/** A second signal ends the process at once. */
async function stopSignal(): Promise<void> {
  const heard = new AbortController();
  await Promise.race(["SIGTERM", "SIGINT"].map((name) => once(process, name, { signal: heard.signal })));
  heard.abort();
}

async function serve(options: ServeOptions, command: Command): Promise<void> {
  const { upstream, forwardAuth } = options;
  if (!upstream && !forwardAuth) command.error("error: choose a mode: --upstream URL, or --forward-auth");
  const mode = upstream ? "proxy" : "forward-auth";
  const limiter = await followRules(options.rules, { store: await storeFor(options) }, (rules) =>
    unenforceable(rules, mode),
  );
  let admin: Server | undefined;
  try {
    await tryStore(limiter);
    limiter.on("reload", () => {
      console.error("tidegate: The edited rules are in force.");
    });
    const shared = {
      clientTimeoutMs: options.clientTimeout,
      logDenial: (line: string): void => void process.stdout.write(`${line}\n`),
    };
    const gateway = upstream
      ? new (await import("../gateway/proxy.js")).ReverseProxy(limiter, {
          ...shared,
          upstream,
          upstreamTimeoutMs: options.upstreamTimeout,
        })
      : new ForwardAuth(limiter, shared);
    const stopped = stopSignal();
    if (options.adminPort !== undefined) {
      admin = createServer((await import("../admin/handler.js")).adminHandler(limiter));
      console.error(`tidegate: The console is at ${await listen(admin, "127.0.0.1", options.adminPort)}/`);
    }
    const url = await listen(gateway.server, options.host, options.port);
    console.error(
      `tidegate: Listening on ${url}, ${upstream ? `in front of ${upstream.origin}` : "for forward-auth checks"}.`,
    );
    await stopped;
    await gateway.stop(options.shutdownTimeout);
  } finally {
    admin?.close().closeAllConnections();
    await limiter.close();
  }
}

export function addServe(program: Command): void {
  program
    .command("serve")
    .description("enforce rules in front of a service in any language")
    .addOption(rulesOption())
    .addOption(
      new Option("--upstream <url>", "be a reverse proxy to this service")
        .argParser(parseUpstream)
        .conflicts("forwardAuth"),
    )
    .option("--forward-auth", "answer the checks of nginx, Caddy or Traefik")
    .option("--host <host>", "the address to listen on", "127.0.0.1")
    .option("--port <port>", "the port to listen on", parsePort, 8080)
    .option("--admin-port <port>", "serve the console and metrics on loopback; needs TIDEGATE_ADMIN_TOKEN", parsePort)
    .addOption(new Option("--redis <url>", "share counts through Redis").env("TIDEGATE_REDIS_URL"))
    .option("--redis-prefix <text>", 'starts every Redis key (default: "tidegate:")')
    .addOption(durationOption("--upstream-timeout <time>", "how long the service may take to start its answer", "60s"))
    .addOption(durationOption("--client-timeout <time>", "how long a client may stall", "60s"))
    .addOption(durationOption("--shutdown-timeout <time>", "how long requests may take to finish after SIGTERM", "25s"))
    .action(serve);
}
