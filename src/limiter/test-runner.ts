/** Whether the environment is one that Jest, Vitest, `node:test` and their like set up. */
export function hasTestEnvironment({ env, execArgv }: Partial<NodeJS.Process>): boolean {
  return env?.NODE_ENV === "test" || Boolean(env?.NODE_TEST_CONTEXT) || execArgv?.includes("--test") === true;
}

/** A wider guess, for what only decides a warning. Mocha and Jasmine show by their globals alone. */
export function isUnderTest(): boolean {
  const { process, describe } = globalThis as { process?: Partial<NodeJS.Process>; describe?: unknown };
  if (typeof describe === "function") return true;
  // Deno would ask for leave to read the environment.
  if (!process || process.versions?.deno) return false;
  return hasTestEnvironment(process) || Boolean(process.env?.VITEST ?? process.env?.JEST_WORKER_ID);
}
