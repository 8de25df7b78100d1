import { checkOptionNames, TidegateError } from "../errors.js";
import type { Config } from "../rules/config.js";
import { readRules } from "../rules/read-rules.js";
import { needsSettling, type RuleSet } from "../rules/rule.js";
import type { Eventually } from "../runtime.js";
import { givenClaim, givenClaims } from "./by-hand.js";
import type { RuleClaim } from "./claims.js";
import { type Decision, decisionOf } from "./decision.js";
import { Engine } from "./engine.js";
import type { Ask, AskOptions, Key, Limiter, LimiterOptions, Reservation } from "./limiter.js";
import { givenEnding } from "./outcome.js";
import { Shortcut } from "./shortcut.js";

type Target = string | readonly Ask[];

/** Registered, so that an adapter loaded by `require` knows a limiter made through `import`. */
const ENGINE = Symbol.for("tidegate.engine");

export function findEngine(limiter: unknown): Engine | undefined {
  return (limiter as { [ENGINE]?: Engine } | null | undefined)?.[ENGINE];
}

export function engineOf(limiter: Limiter): Engine {
  const engine = findEngine(limiter);
  if (engine) return engine;
  const advice =
    limiter instanceof Promise
      ? 'got a promise: put "await" before limiterFromFile'
      : "make one with createLimiter or limiterFromFile";
  throw new TidegateError("TG_BAD_OPTION", `Expected a limiter; ${advice}.`);
}

function claimsFor(
  engine: Engine,
  target: Target,
  key: Key | undefined,
  options: AskOptions | undefined,
  held: boolean,
): RuleClaim[] {
  const { ruleSet, clock } = engine;
  if (!Array.isArray(target)) return [givenClaim(ruleSet, target as string, key, options, clock, held)];
  if (key !== undefined)
    throw new TidegateError("TG_BAD_OPTION", "With a list, each item carries its own key, cost and attributes.");
  return givenClaims(ruleSet, target as readonly Ask[], clock, held);
}

function claimsToConsume(engine: Engine, target: Target, key?: Key, options?: AskOptions): RuleClaim[] {
  const claims = claimsFor(engine, target, key, options, false);
  for (const { rule } of claims) {
    if (needsSettling(rule)) {
      throw new TidegateError(
        "TG_NEEDS_RESERVE",
        `Rule "${rule.name}" must learn how the work ends. Call reserve, then settle.`,
      );
    }
  }
  return claims;
}

async function reserve(engine: Engine, claims: readonly RuleClaim[]): Promise<Reservation> {
  const verdicts = await engine.take(claims, false);
  const decision = decisionOf(claims, verdicts);
  let open = decision.allowed;
  const settle: Reservation["settle"] = async (result) => {
    const endings = claims.map((claim) => givenEnding(claim, result));
    if (!open) return;
    open = false;
    await Promise.all(claims.map(async (claim, i) => engine.settle(claim, verdicts[i]!, endings[i]!)));
  };
  return { ...decision, settle };
}

export function limiterFor(ruleSet: RuleSet, options: LimiterOptions): Limiter {
  checkOptionNames("A limiter", options, ["store", "clock", "log"]);
  if (options.store !== undefined && typeof options.store.take !== "function") {
    throw new TidegateError("TG_BAD_OPTION", '"store" must come from memoryStore() or redisStore(urlOrClient).');
  }
  const engine = new Engine(ruleSet, options);

  const shortcut = new Shortcut(engine);
  const consume = (target: Target, key?: Key, askOptions?: AskOptions): Eventually<Decision> => {
    const claims = claimsToConsume(engine, target, key, askOptions);
    return engine.decide(claims, false, decisionOf);
  };

  const limiter: Limiter = {
    consume(target: Target, key?: Key, askOptions?: AskOptions): Promise<Decision> {
      // Not `async`, which would cost a decision from Redis two more promises.
      try {
        return Promise.resolve(
          (askOptions === undefined ? shortcut.consume(target, key) : undefined) ?? consume(target, key, askOptions),
        );
      } catch (error) {
        return Promise.reject(error as Error);
      }
    },
    consumeSync(target: Target, key?: Key, askOptions?: AskOptions): Decision {
      const decision = askOptions === undefined ? shortcut.consume(target, key) : undefined;
      if (decision) return decision;
      if (engine.store.synchronous) return consume(target, key, askOptions) as Decision;
      throw new TidegateError("TG_NOT_SYNC", 'consumeSync needs the memory store. Use "await limiter.consume(...)".');
    },
    async reserve(target: Target, key?: Key, askOptions?: AskOptions): Promise<Reservation> {
      return reserve(engine, claimsFor(engine, target, key, askOptions, true));
    },
    async peek(target: Target, key?: Key, askOptions?: AskOptions): Promise<Decision> {
      const claims = claimsFor(engine, target, key, askOptions, false);
      return decisionOf(claims, await engine.take(claims, true));
    },
    async reset(name, key): Promise<boolean> {
      const claim = givenClaim(engine.ruleSet, name, key, undefined, engine.clock, false);
      return engine.reset(claim.rule, claim.key, engine.lockouts.keyOf(claim));
    },
    update: (config) => engine.replaceRules(readRules(config)),
    on: (name, listener) => engine.events.on(name, listener),
    close: () => engine.close(),
  };
  return Object.defineProperty(limiter, ENGINE, { value: engine });
}

/** Throws a `RulesError` that lists everything wrong with the rules. */
export function createLimiter(config: Config, options: LimiterOptions = {}): Limiter {
  return limiterFor(readRules(config), options);
}
