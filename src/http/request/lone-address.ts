import type { Engine } from "../../limiter/engine.js";
import type { RuleSet } from "../../rules/rule.js";
import type { Client } from "../../rules/subject.js";

// Some platforms append an address of their own. Unless that hop is trusted too, it is taken for every client.

const REQUESTS_BEFORE_WARNING = 100;

interface Tally {
  readonly id: string;
  requests: number;
  isAlone: boolean;
}

/** By rule set, so that edited settings are judged afresh. */
const tallies = new WeakMap<RuleSet, Tally>();

/** Takes a client that a trusted proxy named. Logs once if the proxies only ever name that one. */
export function noteForwardedClient(engine: Engine, { id }: Client): void {
  const { ruleSet } = engine;
  let tally = tallies.get(ruleSet);
  if (!tally) tallies.set(ruleSet, (tally = { id, requests: 0, isAlone: true }));
  tally.isAlone &&= tally.id === id;
  if (!tally.isAlone || ++tally.requests !== REQUESTS_BEFORE_WARNING) return;
  engine.warnOnce(
    "lone address",
    `All ${REQUESTS_BEFORE_WARNING} forwarded requests so far came from ${id}. If that is your load balancer or CDN, all its clients share one budget. ` +
      'Set "trustedProxies" and "clientIpHeader" as docs/http.md shows for your platform.',
  );
}
