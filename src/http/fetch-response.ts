import { backgroundTimeout } from "../runtime.js";
import { type Answer, isDenial } from "./gate.js";
import { JSON_TYPE, type Refusal } from "./refusal.js";
import type { Visit } from "./visit.js";

const UNREAD_BODY_MS = 10_000;

export type OnDeniedResult = Response | undefined | Promise<Response | undefined>;

/** The response to a request that may not pass: that of `onDenied` if it gives one. */
export async function refusalResponse(
  answer: Answer,
  { status, body }: Refusal,
  onDenied: () => OnDeniedResult,
): Promise<Response> {
  const own = isDenial(answer) ? await onDenied() : undefined;
  if (own?.status === 200) return new Response(own.body, { status, headers: own.headers });
  return own ?? new Response(body, { status, headers: { "Content-Type": JSON_TYPE } });
}

/** Call before the handler runs. */
export function watchRequest(request: Request, visit: Visit): void {
  if (visit.watched || !visit.awaitsEnd) return;
  const { signal } = request;
  visit.watched = true;
  const hangUp = (): void => {
    visit.hangUp();
  };
  if (signal.aborted) hangUp();
  else signal.addEventListener("abort", hangUp, { once: true });
}

/** Passes a body through, and ends the visit when it is read to its end, fails or is cancelled. */
function watchedBody(body: ReadableStream<Uint8Array>, visit: Visit, status: number): ReadableStream<Uint8Array> {
  const reader = body.getReader();
  // Outer middleware may drop a response unread.
  const unread = backgroundTimeout(() => {
    visit.end(undefined);
  }, UNREAD_BODY_MS);
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    clearTimeout(unread);
    const chunk = await reader.read().catch((error: unknown) => {
      visit.end(undefined);
      throw error;
    });
    if (chunk.done) {
      visit.end(status);
      controller.close();
    } else {
      controller.enqueue(chunk.value);
    }
  };
  const cancel = (reason: unknown): Promise<void> => {
    visit.end(undefined);
    return reader.cancel(reason);
  };
  return new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
}

/** The handler's response with the rate-limit headers. A concurrency slot is held for as long as its body flows. */
export function finishResponse(request: Request, response: Response, visit: Visit): Response {
  const headers = visit.answer?.headers ?? [];
  // An upgrade cannot be copied.
  const isUpgrade = response.status < 200;
  const body =
    visit.holdsSlot && !isUpgrade && request.method !== "HEAD" && !request.signal.aborted ? response.body : null;
  if (body) visit.handlerReturned();
  else visit.end(response.status);
  if (isUpgrade) return response;

  // A copy, as the headers of a redirect or a fetched response cannot be changed.
  const finished =
    body || headers.length > 0
      ? new Response(body ? watchedBody(body, visit, response.status) : response.body, response)
      : response;
  for (const [name, value] of headers) finished.headers.set(name, value);
  return finished;
}
