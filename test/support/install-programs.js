import { installPrograms, lacks } from "../../scripts/programs.js";

/** The system programs that tests start, and the suites that need each. */
const SUITES = {
  "redis-server": "everything on Redis",
  initdb: "everything on PostgreSQL",
  pgbouncer: "PostgreSQL through PgBouncer",
  nginx: "behind nginx, and its logs",
  caddy: "behind Caddy, and its logs",
  haproxy: "HAProxy's logs",
  django: "logins in front of Django",
  tomcat: "logins in front of Tomcat",
  java: "logins in front of Tomcat",
  chromium: "the report and the console in a browser",
  pdftoppm: "the report on paper",
  promtool: "the alert rules and the dashboard's queries",
  openssl: "Redis over TLS",
  curl: "the example service",
};

export default function setUp() {
  const advice = installPrograms(Object.keys(SUITES));
  if (!advice) return;
  if (process.env.CI === "true") throw new Error(advice);
  console.warn(
    `${advice}\nSkipping: ${Object.keys(SUITES)
      .filter(lacks)
      .map((program) => SUITES[program])
      .join("; ")}.`,
  );
}
