import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Eventually } from "../runtime.js";
import { type Answer, isDenial } from "./gate.js";
import type { HeaderList } from "./headers.js";
import { JSON_TYPE, type Refusal } from "./refusal.js";
import type { Visit } from "./visit.js";

export function setHeaders(response: ServerResponse, headers: HeaderList): void {
  if (headers.length === 0 || response.headersSent) return;
  for (const header of headers) response.setHeader(header[0], header[1]);
}

/** Headers that are already set, such as those of CORS, stay. */
export function sendRefusal(response: ServerResponse, { status, headers, body }: Refusal): void {
  if (response.headersSent) return;
  setHeaders(response, headers);
  response.statusCode = status;
  response.setHeader("Content-Type", JSON_TYPE);
  response.end(body);
}

/** Sends the refusal, or leaves the response to `onDenied` unless that gives `false`. */
export function refuse(
  response: ServerResponse,
  answer: Answer,
  refusal: Refusal,
  onDenied: (() => unknown) | undefined,
): Eventually<void> {
  if (!onDenied || !isDenial(answer) || response.headersSent) {
    sendRefusal(response, refusal);
    return;
  }
  response.statusCode = refusal.status;
  return Promise.resolve(onDenied()).then((result) => {
    if (result === false) sendRefusal(response, refusal);
  });
}

const queuedListeners = new WeakMap<Socket, Set<() => void>>();

/** Calls `listener` when the response closes. A pipelined one has no socket yet, and is not told when the connection does. */
export function onceClosed(response: ServerResponse, listener: () => void): void {
  if (response.socket) {
    response.once("close", listener);
    return;
  }
  const { socket } = response.req;
  const listeners = queuedListeners.get(socket) ?? new Set();
  if (!queuedListeners.has(socket)) {
    queuedListeners.set(socket, listeners);
    socket.once("close", () => {
      for (const each of listeners) each();
    });
  }
  listeners.add(listener);
  response.once("close", () => {
    if (listeners.delete(listener)) listener();
  });
}

/** Tells the visit how the response ends. Events would not do: none comes when the app answers a client that has left. */
export function watchResponse(response: ServerResponse, visit: Visit): void {
  if (visit.watched || !visit.awaitsEnd) return;
  visit.watched = true;
  const { socket } = response.req;

  let finished = false;
  const onClose = (): void => {
    if (finished) return;
    if (response.headersSent) {
      visit.end(undefined);
      return;
    }
    visit.hangUp();
    // Output for a client that has left stalls, and never ends the response. Its first chunk stands for the headers.
    const write = response.write.bind(response) as (...args: unknown[]) => boolean;
    response.write = (...args: unknown[]): boolean => {
      finish(undefined);
      return write(...args);
    };
  };
  const finish = (status: number | undefined): void => {
    finished = true;
    // A moment later, so that `fail()` may follow the response in the same tick.
    queueMicrotask(() => {
      visit.end(status);
    });
  };

  const end = response.end.bind(response) as (...args: unknown[]) => ServerResponse;
  const destroy = response.destroy.bind(response);
  const watchedEnd = (...args: unknown[]): ServerResponse => {
    // If this throws, nothing was sent, and the app may yet answer with an error.
    const result = end(...args);
    finish(response.statusCode);
    return result;
  };
  const watchedDestroy = (error?: Error): ServerResponse => {
    finish(undefined);
    return destroy(error);
  };
  response.end = watchedEnd;
  response.destroy = watchedDestroy;

  const onStreamProgress = (): void => {
    if (socket.destroyed) finish(undefined);
  };
  response.on("pipe", (source) => source.once("close", onStreamProgress));
  response.on("unpipe", (source) => socket.destroyed && source.once("readable", onStreamProgress));

  if (response.writableEnded) visit.end(undefined);
  else if (socket.destroyed) onClose();
  else onceClosed(response, onClose);
}
