import type { IncomingMessage, ServerResponse } from "node:http";
import { andThen, type Eventually } from "../runtime.js";
import type { Answer, Gate } from "./gate.js";
import { refuse, setHeaders, watchResponse } from "./node-response.js";
import type { MountOptions } from "./options.js";
import { type RequestDecision, type Visit, visitOf } from "./visit.js";

export interface NodeMountOptions<Req, Res> extends MountOptions<Req> {
  /** Answers a denial, with the status and headers already set. Return `false` to have the usual body sent. */
  onDenied?: (request: Req, response: Res, decision: RequestDecision) => unknown;
}

type Request = IncomingMessage & { rateLimit?: RequestDecision };

function apply<Req extends Request, Res extends ServerResponse>(
  answer: Answer,
  visit: Visit,
  request: Req,
  response: Res,
  { onDenied }: NodeMountOptions<Req, Res>,
): Eventually<boolean> {
  const { decision, headers, refusal } = answer;
  request.rateLimit = decision;
  setHeaders(response, headers);
  if (refusal)
    return andThen(
      refuse(response, answer, refusal, onDenied && ((): unknown => onDenied(request, response, decision))),
      () => false,
    );
  watchResponse(response, visit);
  return true;
}

/** Decides a request, and answers it if it may not pass. Gives whether it may. */
export function guard<Req extends Request>(
  gate: Gate<Req>,
  request: Req,
  response: ServerResponse,
): Eventually<boolean> {
  const visit = visitOf(request);
  return andThen(gate.check(request, visit), (answer) => apply(answer, visit, request, response, gate.options));
}
