import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { Dispatcher } from "undici";
import type { Answer } from "../http/gate.js";
import { onceClosed, sendRefusal, setHeaders } from "../http/node-response.js";
import { refusal } from "../http/refusal.js";
import type { Visit } from "../http/visit.js";
import { backgroundTimeout } from "../runtime.js";
import { forEachEndToEnd } from "./forwarded-headers.js";

const BAD_REQUEST = refusal(400, "The request cannot be passed on.");
const BAD_GATEWAY = refusal(502, "The service cannot be reached, or its answer cannot be read.");
const GATEWAY_TIMEOUT = refusal(504, "The service did not answer in time.");
const CLIENT_LEFT = new Error("The client has left.");

const HALF_OPEN_MS = 2000;
const NO_BYTES = Buffer.alloc(0);

type Controller = Dispatcher.DispatchController;

/** One direction of a tunnel. When `from` closes, `to` does too, once it has sent what it has. */
function splice(from: Duplex, to: Duplex): void {
  const closeOther = (): void => void to.end(() => to.destroy());
  // WebSockets are never half open for long, so a peer that ignores the other's end is not waited for.
  from.once("end", () => backgroundTimeout(() => to.destroy(), HALF_OPEN_MS));
  if (from.destroyed) closeOther();
  else
    from
      .on("error", () => from.destroy())
      .once("close", closeOther)
      .pipe(to);
}

/** Carries the upstream's response to the client, no faster than the client reads it. */
export class Relay implements Dispatcher.DispatchHandler {
  private controller: Controller | undefined;
  /** Kept here, as the request loses it when its upload is cut short. */
  private readonly socket: Socket;

  constructor(
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly answer: Answer,
    private readonly visit: Visit,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.socket = request.socket;
    response.on("drain", () => this.controller?.resume());
    onceClosed(response, () => {
      if (!response.writableEnded) this.leave();
    });
  }

  onRequestStart(controller: Controller): void {
    this.controller = controller;
    if (this.clientHasLeft()) controller.abort(CLIENT_LEFT);
  }

  onResponseStart(controller: Controller, status: number, _headers: unknown, statusMessage?: string): void {
    if (status < 200) return;
    if (this.clientHasLeft()) {
      controller.abort(CLIENT_LEFT);
      return;
    }
    const { response } = this;
    // What is left of the upload will not be read, so the connection cannot be used again.
    if (!this.request.complete) response.shouldKeepAlive = false;
    this.copyHeaders(controller);
    response.writeHead(status, /^[ -~]+$/.test(statusMessage ?? "") ? statusMessage : undefined);
    // These have no body whatever their length says, which undici takes for an error.
    if (status === 204 || status === 304) response.end();
    // An event stream may be silent at first. `flushHeaders` would recode header bytes above 127.
    else if (!response.hasHeader("content-length")) response.write(NO_BYTES);
  }

  onResponseData(controller: Controller, chunk: Buffer): void {
    if (this.clientHasLeft()) controller.abort(CLIENT_LEFT);
    else if (!this.response.write(chunk)) controller.pause();
  }

  onResponseEnd(): void {
    this.response.end();
  }

  onRequestUpgrade(controller: Controller, status: number, _headers: unknown, upstream: Duplex): void {
    const { response, visit, socket } = this;
    this.controller = undefined;
    this.copyHeaders(controller);
    response.writeHead(status, { Connection: "Upgrade", Upgrade: "websocket" }).flushHeaders();
    const end = (): void => {
      visit.end(status);
    };
    if (visit.holdsSlot && !socket.destroyed) socket.prependOnceListener("close", end);
    else end();
    splice(socket, upstream);
    splice(upstream, socket);
  }

  onResponseError(_controller: unknown, error: Error & { code?: string }): void {
    const { response } = this;
    if (response.writableEnded) return;
    if (this.clientHasLeft()) {
      response.destroy();
      return;
    }
    const isClientsFault = error.code === "UND_ERR_INVALID_ARG";
    if (!isClientsFault) this.onFailure(error);
    if (response.headersSent) {
      response.destroy();
      return;
    }
    for (const name of response.getHeaderNames()) response.removeHeader(name);
    if (!this.request.complete) response.shouldKeepAlive = false;
    setHeaders(response, this.answer.headers);
    sendRefusal(
      response,
      isClientsFault ? BAD_REQUEST : error.code?.endsWith("_TIMEOUT") ? GATEWAY_TIMEOUT : BAD_GATEWAY,
    );
  }

  private clientHasLeft(): boolean {
    return this.socket.destroyed;
  }

  /** Work that holds a slot is left to finish, since hanging up on the service would not stop it. */
  private leave(): void {
    if (this.response.headersSent || !this.visit.holdsSlot) this.controller?.abort(CLIENT_LEFT);
  }

  private copyHeaders(controller: Controller): void {
    const raw = (controller.rawHeaders as Buffer[]).map((bytes) => bytes.toString("latin1"));
    let length: string | undefined;
    forEachEndToEnd(raw, (lowerName, name, value) => {
      if (lowerName === "content-length") length = value;
      else if (lowerName !== "tidegate-outcome") this.response.appendHeader(name, value);
      else if (value.toLowerCase() === "failure") this.answer.decision.fail();
    });
    // Last, since Node recodes a Content-Disposition that follows it.
    if (length !== undefined) this.response.setHeader("Content-Length", length);
    setHeaders(this.response, this.answer.headers);
  }
}
