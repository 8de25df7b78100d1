import { once } from "node:events";
import { createServer, type IncomingMessage, type Server, type ServerOptions, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { messageOf } from "../errors.js";
import { type Answer, type Gate, SET_UP_FAILURE } from "../http/gate.js";
import { sendRefusal } from "../http/node-response.js";
import { Visit } from "../http/visit.js";
import { andThen, attempt } from "../runtime.js";
import { printable } from "../text.js";
import { DenialLog } from "./denial-log.js";
import { SlowClients } from "./slow-clients.js";

export interface GatewayOptions {
  clientTimeoutMs: number;
  /** Receives a JSON line for each denial. */
  logDenial: (line: string) => void;
}

/** Longer than the idle timeouts of common load balancers, which would otherwise reuse a connection as we close it. */
const KEEP_ALIVE_MS = 75_000;
const DRAIN_POLL_MS = 50;

/** What both modes share: the server, its guard against slow clients, the log and a graceful stop. */
export abstract class Gateway<Req> {
  readonly server: Server;
  private readonly log: DenialLog;
  private readonly slowClients: SlowClients;
  private readonly sockets = new Set<Socket>();

  constructor(
    protected readonly gate: Gate<Req>,
    { clientTimeoutMs, logDenial }: GatewayOptions,
    serverOptions: ServerOptions = {},
  ) {
    this.log = new DenialLog(logDenial);
    this.slowClients = new SlowClients(clientTimeoutMs);
    const timeouts = {
      headersTimeout: clientTimeoutMs,
      // A large upload may take any time, so long as it moves.
      requestTimeout: 0,
      keepAliveTimeout: KEEP_ALIVE_MS,
      connectionsCheckingInterval: Math.ceil(clientTimeoutMs / 4),
    };
    this.server = createServer({ ...timeouts, ...serverOptions }, (request, response) => {
      this.accept(request, response);
    });
    // Otherwise headers past a certain count are dropped in silence. Their total size is still bounded.
    this.server.maxHeadersCount = 0;
    this.server.on("connection", (socket) => {
      this.sockets.add(socket);
      socket.once("close", () => this.sockets.delete(socket));
    });
  }

  /** Stops accepting, and lets requests finish for up to `graceMs`. */
  async stop(graceMs: number): Promise<void> {
    const closeIdle = setInterval(() => {
      this.server.closeIdleConnections();
      // Node does not count a connection that has yet to send anything as idle.
      for (const socket of this.sockets) if (socket.bytesRead === 0) socket.destroy();
    }, DRAIN_POLL_MS);
    const deadline = setTimeout(() => {
      for (const socket of this.sockets) socket.destroy();
    }, graceMs);
    await once(this.server.close(), "close");
    clearInterval(closeIdle);
    clearTimeout(deadline);
    this.slowClients.stop();
    this.log.flush();
  }

  protected abstract handle(request: IncomingMessage, response: ServerResponse): void;

  protected accept(request: IncomingMessage, response: ServerResponse): void {
    if (!this.server.listening) response.shouldKeepAlive = false;
    this.slowClients.watch(request, response);
    this.handle(request, response);
  }

  protected decide(request: Req, response: ServerResponse, act: (answer: Answer, visit: Visit) => void): void {
    const { gate } = this;
    const visit = new Visit();
    const conclude = (answer: Answer): boolean => {
      if (answer.refusal || answer.decision.rules.some(({ allowed }) => !allowed))
        this.log.record(gate.framework.incoming(request), answer, visit);
      act(answer, visit);
      return false;
    };
    const fail = (error: Error): void => {
      gate.engine.warnOnce(`gateway ${error.name}`, printable(messageOf(error)));
      visit.end(undefined);
      sendRefusal(response, SET_UP_FAILURE);
    };
    attempt(
      () => andThen(gate.check(request, visit), conclude),
      () => undefined,
      fail,
    );
  }
}
