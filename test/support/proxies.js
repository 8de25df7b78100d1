import { chmodSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { once } from "node:events";
import { join } from "node:path";
import { freePort, LOOPBACK } from "./http.js";
import { tempFolder } from "./limiter.js";
import { ROOT, start } from "./process.js";
import { lacks, pathOf } from "../../scripts/programs.js";
import { until } from "./redis.js";

export const shipped = (name) => readFileSync(join(ROOT, "examples/proxies", name), "utf8");

async function listening(port, program) {
  await until(async () => {
    const socket = connect(port, LOOPBACK);
    return once(socket, "connect").finally(() => socket.destroy());
  }, "the proxy").catch(() => Promise.reject(new Error(program.text)));
}

/** Runs real nginx with this inside its http block. */
export async function startNginx(port, httpBlock) {
  const folder = tempFolder();
  chmodSync(folder, 0o777);
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    .map((name) => `${name}_temp_path ${folder}/${name};`)
    .join("\n");
  const config = `daemon off; master_process off; pid ${folder}/pid; error_log stderr; events {} http { access_log off; ${temporary}\n${httpBlock}\n}`;
  writeFileSync(join(folder, "nginx.conf"), config);
  await listening(port, start(pathOf("nginx"), ["-e", "stderr", "-c", join(folder, "nginx.conf")]));
}

export async function startCaddy(port, sites) {
  const folder = tempFolder();
  writeFileSync(join(folder, "Caddyfile"), `{\nadmin off\nauto_https off\ndefault_bind ${LOOPBACK}\n}\n${sites}`);
  const env = { HOME: folder, XDG_CONFIG_HOME: folder, XDG_DATA_HOME: folder };
  await listening(port, start(pathOf("caddy"), ["run"], { cwd: folder, env }));
}

/** Runs real HAProxy. What it logs is in the `text` of the result. */
export async function startHaproxy(port, config) {
  const file = join(tempFolder(), "haproxy.cfg");
  writeFileSync(file, `${config}\n`);
  const haproxy = start(pathOf("haproxy"), ["-db", "-f", file], { env: { TZ: "UTC" } });
  await listening(port, haproxy);
  return haproxy;
}

function withPorts(config, ports) {
  return config.replace(/(?<=listen |:)(80|8080|8079|3000)\b/g, (port) => ports[port]);
}

/** Runs the shipped nginx.conf, after `edit` has made a site of it. Resolves to the site's port. */
export async function startShippedNginx(limiterPort, appPort, edit = (config) => config) {
  const port = await freePort();
  const ports = { 80: `${LOOPBACK}:${port}`, 8079: await freePort(), 8080: limiterPort, 3000: appPort };
  await startNginx(port, withPorts(edit(shipped("nginx.conf")), ports));
  return port;
}

/** Each starts with its shipped configuration, changed only in its ports, and resolves to its own. */
export const askingProxies = [
  {
    name: "nginx",
    missing: lacks("nginx"),
    start: startShippedNginx,
  },
  {
    name: "Caddy",
    missing: lacks("caddy"),
    async start(limiterPort, appPort, edit = (config) => config) {
      const port = await freePort();
      await startCaddy(
        port,
        withPorts(edit(shipped("Caddyfile")), { 80: port, 8079: await freePort(), 8080: limiterPort, 3000: appPort }),
      );
      return port;
    },
  },
];
