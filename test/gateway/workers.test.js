import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { CLI, rulesFile, tidegate } from "../support/cli.js";
import { listen, LOOPBACK, send, statusOf } from "../support/http.js";
import { atOnce, tally } from "../support/limiter.js";
import { OUTSIDE_TESTS, start } from "../support/process.js";

const TOKEN = "a-token-for-these-tests";
const daily = (limit) => ({ rules: { r: { limit, window: "1d" } } });
const refusal = (error) => error.code;

async function startWorkers(file, count, app = (request, response) => response.end()) {
  const upstream = `http://${LOOPBACK}:${await listen(app)}`;
  const flags = ["--rules", file, "--upstream", upstream, "--port", "0", "--admin-port", "0", "--workers", `${count}`];
  const env = { ...OUTSIDE_TESTS, TIDEGATE_ADMIN_TOKEN: TOKEN };
  const gateway = start(process.execPath, [CLI, "serve", ...flags], { cwd: dirname(file), env });
  const port = Number((await gateway.waitFor(/Listening on http:.*?:(\d+)/))[1]);
  const adminPort = Number(/console is at http:.*:(\d+)/.exec(gateway.text)[1]);
  const admin = (line, more) => send(adminPort, line, { headers: { authorization: `Bearer ${TOKEN}` }, ...more });
  return Object.assign(gateway, {
    port,
    admin,
    pids: () => [...gateway.text.matchAll(/Worker (\d+) is serving/g)].map(([, pid]) => Number(pid)),
    async metric(name) {
      const lines = (await admin("/metrics")).body.split("\n");
      return Number(lines.find((line) => line.startsWith(`tidegate_${name} `)).split(" ")[1]);
    },
  });
}

const ALLOWED = 'decisions_total{rule="r",outcome="allowed"}';

test("four workers admit exactly the limit with no store flag, though one is killed and all are restarted", async () => {
  const file = rulesFile(daily(300));
  const first = await startWorkers(file, 4);
  expect(tally(await atOnce(100, () => statusOf(first.port, "/")))).toEqual({ 200: 100 });
  expect(await first.metric(ALLOWED)).toBe(100);
  process.kill(first.pids()[0], "SIGKILL");
  expect(tally(await atOnce(100, () => statusOf(first.port, "/").catch(refusal)))[429]).toBeUndefined();
  await expect.poll(() => first.pids(), { timeout: 30_000 }).toHaveLength(5);
  const spent = await first.metric(ALLOWED);
  expect(spent).toBeGreaterThan(100);
  expect([await first.metric("workers"), await first.metric("worker_exits_total")]).toEqual([4, 1]);
  expect(await first.stop("SIGTERM")).toBe(0);

  const second = await startWorkers(file, 4);
  const left = 300 - spent;
  expect(tally(await atOnce(250, () => statusOf(second.port, "/")))).toEqual({ 200: left, 429: 250 - left });
  expect(await second.metric('upstream_duration_seconds_count{status="2xx"}')).toBe(left);
  // A worker is asked once it has reported, which it first does a second after its start.
  const budgets = async () => (await second.admin("POST /api/inspect", { json: {} })).json.budgets;
  await expect.poll(budgets, { timeout: 20_000 }).toMatchObject([{ rule: "r", denials: 250 - left }]);
  expect(second.text.match(/The store is/g)).toHaveLength(1);
});

test("a worker killed under load costs only its own requests, and lets no more in", async () => {
  let served = 0;
  const gateway = await startWorkers(rulesFile(daily(400)), 4, (request, response) => {
    if (++served === 150) process.kill(gateway.pids()[0], "SIGKILL");
    response.end();
  });
  const statuses = [];
  await atOnce(16, async () => {
    for (let i = 0; i < 40; i++) statuses.push(await statusOf(gateway.port, "/").catch(() => "lost"));
  });
  const { 200: admitted, lost = 0, 429: denied } = tally(statuses);
  expect(served).toBeLessThanOrEqual(400);
  expect(admitted + lost).toBeGreaterThanOrEqual(400);
  expect(lost).toBeLessThanOrEqual(16);
  expect(denied).toBeGreaterThan(0);
});

test("edits reach all workers, replacements start on the last good rules, and none outlives the primary", async () => {
  const file = rulesFile(daily(1000));
  const gateway = await startWorkers(file, 2);
  const policies = async () => {
    const answers = await atOnce(20, () => send(gateway.port, "/"));
    return [...new Set(answers.map(({ headers }) => /q=(\d+)/.exec(headers["ratelimit-policy"])[1]))];
  };
  writeFileSync(file, JSON.stringify(daily(5000)));
  gateway.child.kill("SIGHUP");
  await gateway.waitFor(/edited rules are in force/);
  // A scrape waits for every worker, and so for what was sent to it before.
  expect(await gateway.metric('reloads_total{outcome="applied"}')).toBe(1);
  expect(await policies()).toEqual(["5000"]);
  expect(await gateway.metric(ALLOWED)).toBe(20);

  writeFileSync(file, "rules: [");
  await gateway.waitFor(/last good rules/);
  for (const pid of gateway.pids()) process.kill(pid, "SIGKILL");
  await expect.poll(() => gateway.pids(), { timeout: 30_000 }).toHaveLength(4);
  expect(await gateway.metric(ALLOWED)).toBe(20);
  expect(await policies()).toEqual(["5000"]);
  expect(gateway.text.match(/edited rules|last good rules/g)).toHaveLength(2);

  process.kill(gateway.pids()[3], "SIGKILL");
  await gateway.waitFor(/Another starts in 200 ms/);
  await gateway.stop("SIGKILL");
  await expect.poll(() => statusOf(gateway.port, "/").catch(refusal)).toBe("ECONNREFUSED");
});

test("what every worker logs is written once", async () => {
  const gateway = await startWorkers(rulesFile(daily(1000)), 2, (request) => request.socket.destroy());
  expect(tally(await atOnce(40, () => statusOf(gateway.port, "/")))).toEqual({ 502: 40 });
  expect(await gateway.metric('upstream_errors_total{cause="broken"}')).toBe(40);
  await gateway.stop("SIGTERM");
  expect(gateway.text.match(/The upstream failed/g)).toHaveLength(1);
});

test("workers refuse counts in memory, whether asked for or fallen back on", async () => {
  const file = rulesFile(daily(1));
  const serve = ["serve", "--rules", file, "--upstream", "http://127.0.0.1:1", "--port", "0", "--workers", "2"];
  const noFolder = { ...OUTSIDE_TESTS, TIDEGATE_DATA_DIR: join(file, "data") };
  for (const result of [await tidegate([...serve, "--memory"]), await tidegate(serve, { env: noFolder })])
    expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining("leave out --workers") });
});
