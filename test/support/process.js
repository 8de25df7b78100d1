import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished } from "vitest";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** The environment of a program that is not to know of the test runner. */
export const OUTSIDE_TESTS = { NODE_ENV: "production", TIDEGATE_DATA_DIR: "" };

/** Runs a program to its end. Never rejects. */
export function run(program, args, { input, env, ...options } = {}) {
  return new Promise((resolve) => {
    const settings = { cwd: ROOT, maxBuffer: 2 ** 26, env: { ...process.env, ...env }, ...options };
    const child = execFile(program, args, settings, (error, stdout, stderr) => {
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr });
    });
    child.stdin.on("error", () => {}).end(input);
  });
}

/** Runs a program that must succeed, and returns what it printed. */
export async function output(program, args, options) {
  const { code, stdout, stderr } = await run(program, args, options);
  expect(code, `${program} ${args.join(" ")}\n${stdout}${stderr}`).toBe(0);
  return stdout;
}

/** Runs a module against the built package. */
export function runModule(source, flags = []) {
  return output(process.execPath, [...flags, "--input-type=module", "-e", source]);
}

/** Starts a program that runs until it is stopped or the test ends. */
export function start(program, args, { env, ...options } = {}) {
  const child = spawn(program, args, { cwd: ROOT, env: { ...process.env, ...env }, ...options });
  const exited = once(child, "exit");
  const started = {
    child,
    exited,
    text: "",
    async waitFor(pattern) {
      await expect.poll(() => started.text, { timeout: 30_000 }).toMatch(pattern);
      return pattern.exec(started.text);
    },
    async stop(signal = "SIGKILL") {
      child.kill(signal);
      return (await exited)[0];
    },
  };
  for (const stream of [child.stdout, child.stderr])
    stream.setEncoding("utf8").on("data", (chunk) => (started.text += chunk));
  onTestFinished(() => started.stop(options.killSignal));
  return started;
}
