import { join } from "node:path";
import { tempFile } from "./limiter.js";
import { ROOT, run, start } from "./process.js";

export const CLI = join(ROOT, "dist/cli.mjs");

export const tidegate = (args, options) => run(process.execPath, [CLI, ...args], options);

export const rulesFile = (config) =>
  tempFile("tidegate.yaml", typeof config === "string" ? config : JSON.stringify(config, null, 2));

/** Runs `tidegate serve` on a free port until the test ends. */
export async function startGateway(config, args, options) {
  const file = rulesFile(config);
  const gateway = start(process.execPath, [CLI, "serve", "--rules", file, "--port", "0", ...args], options);
  const [, port] = await gateway.waitFor(/Listening on http:\/\/127\.0\.0\.1:(\d+)/);
  return Object.assign(gateway, { file, port: Number(port) });
}
