import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { lacks, PROGRAMS } from "./programs.js";

const missing = () => Object.keys(PROGRAMS).filter((program) => lacks(program));
const packagesOf = (programs) => programs.map((program) => PROGRAMS[program].debian);

export default function installPrograms() {
  if (missing().length > 0 && process.getuid?.() === 0 && existsSync("/etc/debian_version")) {
    const packages = packagesOf(missing());
    console.log(`Installing what the tests need: ${packages.join(" ")}`);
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
  if (missing().length === 0) return;
  const advice = `Missing: ${missing().join(", ")}. On Debian or Ubuntu: sudo apt-get install ${packagesOf(missing()).join(" ")}`;
  if (process.env.CI === "true") throw new Error(advice);
  console.warn(
    `${advice}\nSkipping: ${missing()
      .map((program) => PROGRAMS[program].suites)
      .join("; ")}.`,
  );
}
