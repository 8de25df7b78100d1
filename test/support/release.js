import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

// Scripts use this file too, so it imports nothing from vitest.

/** The commit of 0.1.0. */
export const RELEASE = "1e8e09e";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
/** Inside the project, so that the release finds the installed dependencies. */
const FOLDER = join(ROOT, ".scratch", `release-${RELEASE}`);

const isInClone = spawnSync("git", ["cat-file", "-e", `${RELEASE}^{commit}`], { cwd: ROOT }).status === 0;

/** For `describe.skipIf`. CI never skips, so there a missing commit fails. */
export const noRelease = !isInClone && process.env.CI !== "true";
if (noRelease) process.stderr.write(`Skipping the tests that need commit ${RELEASE}. Run them in a full clone.\n`);

/** The ES modules and the command line. CommonJS and types would take most of the time. */
async function buildModules(folder) {
  const { build } = await import("tsdown");
  const { embed } = await import(pathToFileURL(join(folder, "scripts/embed-plugin.js")).href);
  const adapters = ["node", "express", "fastify", "koa", "hono", "fetch", "nestjs"];
  const entry = {
    ...Object.fromEntries(["index", "file", "redis", "admin", "testing"].map((name) => [name, `src/${name}.ts`])),
    ...Object.fromEntries(adapters.map((name) => [name, `src/adapters/${name}.ts`])),
    cli: "src/cli/main.ts",
  };
  await build({ cwd: folder, config: false, entry, format: "esm", dts: false, plugins: [embed], logLevel: "error" });
}

async function unpack() {
  if (!isInClone) throw new Error(`Commit ${RELEASE} is not in this clone. Fetch the whole history.`);
  mkdirSync(join(ROOT, ".scratch"), { recursive: true });
  const draft = mkdtempSync(`${FOLDER}-`);
  try {
    const archive = execFileSync("git", ["archive", RELEASE], { cwd: ROOT, maxBuffer: Infinity });
    execFileSync("tar", ["-x", "-C", draft], { input: archive });
    await buildModules(draft);
    renameSync(draft, FOLDER);
  } catch (error) {
    // Another test file may have finished first.
    if (!existsSync(FOLDER)) throw error;
  } finally {
    rmSync(draft, { recursive: true, force: true });
  }
}

let unpacked;

/** The path of a file of the release, such as "docs/rules.md" or "dist/cli.mjs". The first use unpacks and builds it. */
export async function releasePath(path = "") {
  if (!existsSync(FOLDER)) await (unpacked ??= unpack());
  return join(FOLDER, path);
}

/** Imports an entry point of the release, such as "tidegate" or "tidegate/redis". */
export async function importRelease(name) {
  const { exports } = JSON.parse(readFileSync(await releasePath("package.json"), "utf8"));
  return import(pathToFileURL(await releasePath(exports[name.replace("tidegate", ".")].import)).href);
}
