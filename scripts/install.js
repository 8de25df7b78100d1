import { execSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";

export function npm(args, cwd) {
  execSync(["npm", ...args].join(" "), { cwd, stdio: "inherit" });
}

/** Runs `npm ci` in a folder, unless its lock file is already installed there. */
export function installLocked(folder, flags = []) {
  const stamp = new URL("node_modules/.installed-lock", folder);
  const lock = createHash("sha256")
    .update(readFileSync(new URL("package-lock.json", folder)))
    .digest("hex");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === lock) return;
  npm(["ci", "--include=dev", "--loglevel=error", ...flags], folder);
  writeFileSync(stamp, lock);
}
