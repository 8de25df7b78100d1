import { messageOf, TidegateError } from "../../errors.js";
import { NotRun } from "../contract.js";

/** Faults that no waiting will mend, by SQLSTATE and message. PgBouncer and pg itself give only a message. */
const SET_UP_FAULTS: readonly (readonly [RegExp, string])[] = [
  [/^28P01|authentication failed|password must be|no such user/, "Check the user name and password."],
  [/^28000/, "Check the user name, the server's pg_hba.conf, and whether it needs ?sslmode=verify-full."],
  [/^3D000|no such database/, "Check the database's name, or create it."],
  [/^(42501|3F000)/, "Give the role the permissions that docs/postgres.md lists."],
  [/statement pooling mode/, "Set PgBouncer's pool_mode to transaction."],
  [
    /certificate|does not support SSL|^ENOENT.* open /,
    "Check that the server speaks TLS, and that sslrootcert or NODE_EXTRA_CA_CERTS names its authority.",
  ],
];

const IDLE_IN_TRANSACTION = "25P03";
const CONNECTION_EXCEPTIONS = "08";

export function codeOf(error: unknown): string {
  return (error as { code?: string } | undefined)?.code ?? "";
}

/** Whether the error in answer to a commit proves that it did not happen. A lost connection or a crash proves nothing. */
export function isRolledBack(error: unknown): boolean {
  const code = codeOf(error);
  const { severity } = error as { severity?: string };
  return code === IDLE_IN_TRANSACTION || (severity === "ERROR" && !code.startsWith(CONNECTION_EXCEPTIONS));
}

/** An error as the limiter should see it. Only the message is kept: pg's errors can lead to the password. */
export function failureOf(error: unknown, mayHaveCommitted: boolean): Error {
  if (error instanceof TidegateError) return error;
  // A failure to connect to each of a host's addresses has no message of its own.
  const message = messageOf(error instanceof AggregateError ? error.errors[0] : error);
  if (mayHaveCommitted) return new Error(message);
  const advice = SET_UP_FAULTS.find(([pattern]) => pattern.test(`${codeOf(error)} ${message}`))?.[1];
  return advice
    ? new TidegateError("TG_POSTGRES_SETUP", `PostgreSQL refused the limiter: ${message}. ${advice}`)
    : new NotRun(message);
}
