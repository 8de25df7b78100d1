import { budgetsOf } from "../../budget/operation.js";
import { checkOptionNames, TidegateError } from "../../errors.js";
import type { Store } from "../contract.js";
import { checkForce } from "../force.js";
import { digesterOf, type SharedStoreOptions, timeoutOf } from "../options.js";
import { redisBoard } from "./board.js";
import { clearRules } from "./clear.js";
import { openerOf, type RedisClient } from "./clients/target.js";
import { EvictionWatch } from "./evictions.js";
import { KeyNames, tagOf } from "./keys.js";
import { Link } from "./link.js";
import { BOARD_SCRIPT, EVICTIONS_SCRIPT, type Reply } from "./script.js";

export interface RedisStoreOptions extends SharedStoreOptions {
  /** Starts every key. Default `tidegate:`. */
  prefix?: string | undefined;
}

/** So that a flood from one client costs Redis a call a second. */
const REPEAT_DENIALS_MS = 1000;

/** Shares counts through Redis or Valkey. A client that you pass is never closed. */
export function redisStore(urlOrClient: string | RedisClient, options: RedisStoreOptions = {}): Store {
  const open = openerOf(urlOrClient);
  checkOptionNames("redisStore", options, ["prefix", "timeout", "secret"]);
  const { prefix = "tidegate:" } = options;
  if (typeof prefix !== "string" || /[{}]/.test(prefix))
    throw new TidegateError(
      "TG_BAD_OPTION",
      '"prefix" must be text without braces, which would be every key\'s hash tag.',
    );
  const timeoutMs = timeoutOf(options);
  const names = new KeyNames(prefix);

  // Made on first use, so that rules which fail to load leave no connection open.
  let opened: Link | undefined;
  let evictions: EvictionWatch | undefined;
  let hasUsedBoard = false;
  const link = (): Link => (opened ??= new Link(open(), names, timeoutMs));
  const partOf = (key: string | undefined): number => (key && link().isSplit ? tagOf(key) : 0);

  return {
    name: "Redis",
    run(operation) {
      const part = partOf(budgetsOf(operation)[0]?.key);
      evictions?.noteUse(part);
      return link().lane(part).send(operation);
    },
    digest: digesterOf(options),
    probe: (part) => link().probe(part),
    abandon: (part) => opened?.lane(part).abandon(),
    partOf,
    reportTo(reports) {
      const ask = (part: number): Promise<Reply> =>
        link().runScript(EVICTIONS_SCRIPT, names.inTag(part, "probe"), [], true);
      evictions = new EvictionWatch(ask, reports);
    },
    clear(rules, force) {
      checkForce("Redis", force);
      return clearRules(link(), names, rules);
    },
    close() {
      evictions?.close();
      opened?.close();
      opened = undefined;
    },
    board: redisBoard((topic, ...args) => {
      // The first requests wait for the first call, so it must take one round trip.
      const withSource = !hasUsedBoard;
      hasUsedBoard = true;
      return link().runScript(BOARD_SCRIPT, names.inTag(0, topic), args, withSource);
    }),
    timeoutMs,
    repeatDenialsMs: REPEAT_DENIALS_MS,
  };
}
