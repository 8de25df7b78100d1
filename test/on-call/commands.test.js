import { expect, test } from "vitest";
import { token } from "../support/admin.js";
import { startGateway, tidegate } from "../support/cli.js";
import { listen, statusOf } from "../support/http.js";
import { atOnce, tally, tempFolder } from "../support/limiter.js";
import { OUTSIDE_TESTS } from "../support/process.js";

const config = {
  trustedProxies: ["loopback"],
  rules: { api: { key: "header.x-api-key", limit: 20, window: "1h" } },
};
const KEY = "sk-live-0123456789abcdef";

test("top, block, raise and lift, on a gateway with three workers and no store flag", async () => {
  const upstream = `http://127.0.0.1:${await listen((request, response) => response.end())}`;
  const env = { ...OUTSIDE_TESTS, TIDEGATE_DATA_DIR: tempFolder(), TIDEGATE_ADMIN_TOKEN: token };
  const gateway = await startGateway(config, ["--upstream", upstream, "--admin-port", "0", "--workers", "3"], { env });
  const [, url] = await gateway.waitFor(/console is at (\S+)/);
  const command = (line, ...more) => tidegate([...line.split(" "), ...more, "--admin", url], { env });
  const burst = async (count, from, key = KEY) =>
    tally(await atOnce(count, () => statusOf(gateway.port, "/", { from, headers: { "x-api-key": key } })));
  expect([await burst(45, "203.0.113.9"), await burst(15, "192.0.2.1", "other")]).toEqual([
    { 200: 20, 429: 25 },
    { 200: 15 },
  ]);

  const top = async () => (await command("top")).stdout;
  await expect.poll(top, { timeout: 20_000 }).toContain("60 requests, 25 denied, on 4 instances");
  expect((await top()).split("\n").map((line) => line.trim().replace(/ +/g, " "))).toEqual(
    expect.arrayContaining([
      "35 25 api",
      "45 25 api ip=203.0.113.9",
      expect.stringMatching(/^45 25 api header.x-api-key=sk\*\*\*ef --client=\S+$/),
      "15 0 ip=192.0.2.1",
    ]),
  );

  const refusals = await Promise.all([
    command("block ip=203.0.113.0/24"),
    command("block ip=203.0.113 --for 1h"),
    command("block user.id=ann --for 1h"),
    command("block ip=127.0.0.1 --for 1h"),
    command("block ip=203.0.113.0/24 --for 1h"),
    command("lift 0123"),
    command("block --for 1h"),
    command("block ip=192.0.2.1 --client=x --for 1h"),
  ]);
  expect(refusals.map(({ code, stderr }) => [code, stderr])).toEqual([
    [2, expect.stringContaining("--for")],
    [1, expect.stringContaining("not an address or range")],
    [1, expect.stringContaining("No rule reads user.id")],
    [1, expect.stringContaining("proxy")],
    [1, expect.stringMatching(/had 45 of 60 requests \(75\.0%\)[^]*--force/)],
    [1, expect.stringContaining("No block or raise")],
    [2, expect.stringContaining("say whom")],
    [2, expect.stringContaining("say whom")],
  ]);
  expect((await command("block ip=192.0.2.1 --dry-run")).stdout).toContain("had 15 of 60");

  const blocked = await command("block ip=203.0.113.0/24 --for 1h --force --by ops --reason", "scraping\u001b[2J");
  expect(blocked.stdout).toMatch(
    /^\w{12} {2}block {2}ip=203.0.113.0\/24 {2}until .*, by ops \(127.0.0.1\): scraping\\u/,
  );
  await command(`raise api header.x-api-key=${KEY} --limit unlimited --for 1h`);
  await expect.poll(() => burst(30, "192.0.2.1")).toEqual({ 200: 30 });
  expect(await burst(30, "203.0.113.7")).toEqual({ 429: 30 });
  expect((await command(`inspect header.x-api-key=${KEY}`)).stdout).toContain("raise of api to unlimited");

  expect((await command(`lift ${blocked.stdout.slice(0, 12)}`)).stdout).toMatch(/^Lifted/);
  await expect.poll(() => burst(30, "203.0.113.7")).toEqual({ 200: 30 });
  expect(await top()).not.toContain(KEY);

  const [, client] = /sk\*\*\*ef +(--client=\S+)/.exec(await top());
  expect((await command(`raise api ${client} --limit 99 --for 1h`)).stdout).toContain(
    "to 99  header.x-api-key=sk***ef",
  );
  await command(`block ${client} --for 1h --force`);
  await expect.poll(() => burst(30, "192.0.2.1")).toEqual({ 429: 30 });
});
