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

/** Tells the visit how the response ends. Events would not do: none comes when the app answers a client that has left. */
export function watchResponse(response: ServerResponse, visit: Visit): void {
  if (visit.watched || !visit.awaitsEnd) return;
  visit.watched = true;
  const { socket } = response.req;
  // A pipelined response has no socket yet, and is not told when the connection closes.
  const connection = response.socket ? response : socket;

  const onClose = (): void => {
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

  const onStreamProgress = (): void => {
    if (socket.destroyed) finish(undefined);
  };
  response.on("pipe", (source) => source.once("close", onStreamProgress));
  response.on("unpipe", (source) => socket.destroyed && source.once("readable", onStreamProgress));

  if (response.writableEnded) visit.end(undefined);
  else if (socket.destroyed) onClose();
  else connection.once("close", onClose);
}
