import type { ServerResponse } from "node:http";
import type { Eventually } from "../runtime.js";
import { type Answer, isDenial } from "./gate.js";
import type { HeaderList } from "./headers.js";
import { JSON_TYPE, type Refusal } from "./refusal.js";
import type { Visit } from "./visit.js";

export function setHeaders(response: ServerResponse, headers: HeaderList): void {
  if (response.headersSent) return;
  for (const [name, value] of headers) response.setHeader(name, value);
}

/** Headers that are already set, such as those of CORS, stay. */
export function sendRefusal(response: ServerResponse, { status, headers, body }: Refusal): void {
  if (response.headersSent) return;
  setHeaders(response, headers);
  response.statusCode = status;
  response.setHeader("Content-Type", JSON_TYPE);
  response.end(body);
}

/** Sends the refusal, unless `onDenied` answers in its place. */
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
  return Promise.resolve(onDenied()).then(() => {
    sendRefusal(response, refusal);
  });
}

/** Tells the visit how the response ends. Events would not do: none comes when the app answers a client that has left. */
export function watchResponse(response: ServerResponse, visit: Visit): void {
  if (visit.watched || !visit.awaitsEnd) return;
  visit.watched = true;
  const { socket } = response.req;
  // A pipelined response has no socket yet, and is not told when the connection closes.
  const connection = response.socket ? response : socket;

  const onClose = (): void => {
    if (response.headersSent) visit.end(undefined);
    else visit.hangUp();
  };
  const finish = (status: number | undefined): void => {
    connection.off("close", onClose);
    // A moment later, so that `fail()` may follow the response in the same tick.
    queueMicrotask(() => {
      visit.end(status);
    });
  };

  const end = response.end.bind(response) as (...args: unknown[]) => ServerResponse;
  const destroy = response.destroy.bind(response);
  response.end = (...args: unknown[]): ServerResponse => {
    // If this throws, nothing was sent, and the app may yet answer with an error.
    const result = end(...args);
    finish(response.statusCode);
    return result;
  };
  response.destroy = (error): ServerResponse => {
    finish(undefined);
    return destroy(error);
  };

  // A stream piped to a client that has left never ends the response. Its first chunk stands for the headers.
  response.on("pipe", (source) => {
    const onProgress = (): void => {
      if (socket.destroyed) finish(undefined);
    };
    source.once("data", onProgress).once("close", onProgress);
  });

  if (response.writableEnded) visit.end(undefined);
  else if (socket.destroyed) onClose();
  else connection.once("close", onClose);
}
