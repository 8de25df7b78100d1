import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

export function pathOf(program) {
  return [...process.env.PATH.split(delimiter), "/usr/sbin"].map((folder) => join(folder, program)).find(existsSync);
}

export const lacks = (program) => !pathOf(program);

const packagesOf = (programs) => programs.map((program) => (program === "nginx" ? "nginx-light" : program));

/** As root on Debian or Ubuntu, installs the programs that are missing. Returns advice on any that still are. */
export function installPrograms(programs) {
  if (programs.some(lacks) && process.getuid?.() === 0 && existsSync("/etc/debian_version")) {
    const packages = packagesOf(programs.filter(lacks));
    console.log(`Installing system packages: ${packages.join(" ")}`);
    const options = {
      stdio: ["ignore", "ignore", "inherit"],
      env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" },
    };
    try {
      execFileSync("apt-get", ["update"], options);
      execFileSync("apt-get", ["install", "-y", "--no-install-recommends", ...packages], options);
    } catch (error) {
      console.warn(error.message);
    }
  }
  const missing = programs.filter(lacks);
  return missing.length > 0
    ? `Missing: ${missing.join(", ")}. On Debian or Ubuntu: sudo apt-get install ${packagesOf(missing).join(" ")}`
    : undefined;
}
