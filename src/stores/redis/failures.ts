import { messageOf, TidegateError } from "../../errors.js";
import { NotRun, WritesRefused } from "../contract.js";

export const NO_SUCH_DATABASE = /DB index is out of range|SELECT is not allowed/;
const FORBIDDEN =
  /NOPERM|unknown (Redis )?command|can't run this command|ACL failure|no permissions|not allowed from script/i;
const FROM_CLUSTER = /\b(CROSSSLOT|MOVED)\b/;

/** Faults that no waiting will mend. */
const SET_UP_FAULTS: readonly (readonly [RegExp, string])[] = [
  [/WRONGPASS|NOAUTH|AUTH <password>|invalid password/i, "Check the user name and password."],
  [
    /unknown command .eval/i,
    "Allow the commands that docs/redis.md lists. If this is a Sentinel, use a redis+sentinel:// URL.",
  ],
  [FORBIDDEN, "Allow the commands and keys that docs/redis.md lists."],
  [
    /^(ERR )?(CROSSSLOT|MOVED)/,
    "This is a node of a Cluster: give redisStore its URL or a Cluster client, with a user who may run CLUSTER SLOTS.",
  ],
  // What an older server makes of SET with PXAT.
  [/ERR syntax error/, "Upgrade to Redis 6.2 or later."],
  [/No such master/, "Check the master's name."],
  [
    /certificate|wrong version number/i,
    "Check that the server speaks TLS, and that NODE_EXTRA_CA_CERTS names its authority.",
  ],
  [NO_SUCH_DATABASE, "Check the database number in the URL."],
];

/** The server would not run a script, which is then known to have done nothing. */
const REFUSALS = /\b(LOADING|BUSY|CLUSTERDOWN|TRYAGAIN|MASTERDOWN)\b/;
const REFUSALS_TO_WRITE = /\b(OOM|READONLY|MISCONF|NOREPLICAS)\b/;

export const isForbidden = (error: unknown): boolean => FORBIDDEN.test(messageOf(error));
export const isFromCluster = (error: unknown): boolean => FROM_CLUSTER.test(messageOf(error));

/** A client's error as the limiter should see it, and without the command's arguments: they may hold the password. */
export function failureOf(error: unknown, wasSent: boolean): Error {
  const message = messageOf(error)
    .replace(/,? with args beginning with[^]*/, ".")
    .slice(0, 200);
  const advice = SET_UP_FAULTS.find(([pattern]) => pattern.test(message))?.[1];
  if (advice) return new TidegateError("TG_REDIS_SETUP", `Redis refused the limiter: ${message} ${advice}`);
  if (REFUSALS_TO_WRITE.test(message)) return new WritesRefused(message);
  return !wasSent || REFUSALS.test(message) ? new NotRun(message) : new Error(message);
}
