// Runs the tests that need no server on the newer Node that test/runtimes/tools installs.
import { spawnSync } from "node:child_process";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { installLocked } from "./install.js";

const TESTS = [
  "test/budget/",
  "test/rules/",
  "test/limiter/",
  "test/stores/contract",
  "test/stores/failing",
  "test/stores/outage-charges",
  "test/http/",
  "test/cli/",
  "test/admin/handler",
  "test/stories/login-lockout",
  "test/stories/exports",
  "test/sqlite/file",
  "test/runtimes/fake-timers",
];

const tools = new URL("../test/runtimes/tools/", import.meta.url);
installLocked(tools);
const bin = fileURLToPath(new URL("node_modules/node/bin", tools));
// The longest of these mostly wait, so two at once suit even two cores.
const command = ["node_modules/vitest/vitest.mjs", "run", "--maxWorkers=2", ...TESTS];
const { status } = spawnSync(join(bin, "node"), command, {
  cwd: new URL("..", import.meta.url),
  env: { ...process.env, PATH: bin + delimiter + process.env.PATH },
  stdio: "inherit",
});
process.exitCode = status ?? 1;
