import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";

/** The system programs that tests start: each one's Debian package, and the suites that need it. */
export const PROGRAMS = {
  "redis-server": { debian: "redis-server", suites: "test/redis" },
  nginx: { debian: "nginx-light", suites: "behind nginx" },
  caddy: { debian: "caddy", suites: "behind Caddy" },
  chromium: { debian: "chromium", suites: "pages in a browser" },
  openssl: { debian: "openssl", suites: "Redis over TLS" },
  curl: { debian: "curl", suites: "the example service" },
};

export function pathOf(program) {
  return [...process.env.PATH.split(delimiter), "/usr/sbin"]
    .map((folder) => join(folder, program))
    .find((path) => {
      try {
        accessSync(path, constants.X_OK);
        return true;
      } catch {
        return false;
      }
    });
}

export const lacks = (...programs) => programs.some((program) => !pathOf(program));
