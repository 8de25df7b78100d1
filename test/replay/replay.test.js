import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { replay } from "../../src/replay/replay.ts";
import { TimeSorter } from "../../src/replay/time-sorter.ts";
import { readRules } from "../../src/rules/load/read-rules.ts";
import { expectNoSidewaysScroll, newPage, noBrowser } from "../support/browser.js";
import { LOG_DENIALS, publicLog } from "../support/cases.js";
import { rulesFile, tidegate } from "../support/cli.js";
import { freePort, send } from "../support/http.js";
import { START, tempFile, tempFolder, times } from "../support/limiter.js";
import { lacks } from "../../scripts/programs.js";
import { startCaddy, startNginx } from "../support/proxies.js";

const run = (config, ...files) => replay(readRules(config), files, () => {});
const logOf = (content) => tempFile("access.log", content);
const twice = { rules: { r: { limit: 2, window: "10s" } } };

function line({ ip = "203.0.113.1", second = 0, request = "GET / HTTP/1.1", status = 200, rest = "" } = {}) {
  const [, day, month, year, time] = new Date(START + second * 1000).toUTCString().split(" ");
  return `${ip} - - [${day}/${month}/${year}:${time} +0000] "${request}" ${status} 512${rest}\n`;
}

describe.for(Object.keys(LOG_DENIALS))("%s", (name) => {
  test.for(Object.entries(LOG_DENIALS[name]))(
    "gives a %s its known denials, also when split over two files",
    async ([algorithm, [denied, clientsDenied]], { skip }) => {
      const file = publicLog(name, skip);
      const lines = readFileSync(file, "latin1").split(/(?<=\n)/);
      const halves = [lines.slice(0, 4321), lines.slice(4321)].map((half) =>
        logOf(Buffer.from(half.join(""), "latin1")),
      );
      for (const files of [[file], halves, halves.toReversed()]) {
        const result = await run({ rules: { r: { algorithm, limit: 8, window: "10s" } } }, ...files);
        expect(result).toMatchObject({
          requests: lines.length,
          skipped: 0,
          denied,
          allowed: lines.length - denied,
          rules: { r: { denied, clientsDenied } },
        });
      }
    },
  );
});

test("nginx-2021.log replays, less the lines that are not HTTP", async ({ skip }) => {
  expect(await run(twice, publicLog("nginx-2021.log", skip))).toMatchObject({ requests: 956, skipped: 44 });
});

test.for([
  { algorithm: "fixed-window", window: "10s" },
  { algorithm: "sliding-window", window: "25s", slots: 3 },
  { algorithm: "token-bucket", window: "10s" },
  { algorithm: "token-bucket", window: "1m", burst: 9 },
  { algorithm: "calendar", period: "day" },
  { window: "10s", count: "failures", lockout: "1h" },
  { algorithm: "token-bucket", window: "10s", count: "failures" },
])("under %j a suggested limit spares its share of clients, and one less does not", async (rule) => {
  const request = fc.record({
    ip: fc.nat(300).map((n) => `10.0.0.${Math.floor(Math.sqrt(n) * 14)}`),
    second: fc.nat(90),
    status: fc.constantFrom(200, 401, 401, 500),
  });
  const file = logOf(fc.sample(request, 3000).map(line).join(""));
  const under = async (limit) => (await run({ rules: { r: { ...rule, limit } } }, file)).rules.r;
  const { suggestedLimits, clients } = await under(3);
  for (const [share, limit] of Object.entries(suggestedLimits)) {
    const mayDeny = Math.floor(clients * (1 - parseFloat(share) / 100));
    if (limit === null) expect((await under(1e9)).clientsDenied).toBeGreaterThan(mayDeny);
    else expect((await under(limit)).clientsDenied, share).toBeLessThanOrEqual(mayDeny);
    if (limit !== null && !rule.lockout) expect((await under(limit - 1)).clientsDenied, share).toBeGreaterThan(mayDeny);
  }
});

test("entries come out in time order, and ties in the order they went in", () => {
  fc.assert(
    fc.property(
      fc.array(fc.nat(50), { maxLength: 1500, size: "max" }),
      fc.integer({ min: 1, max: 700 }),
      (seconds, entriesPerRun) => {
        const entries = seconds.map((time, status) => ({
          time,
          peer: "é\n",
          method: "GET",
          target: "/",
          status,
          headers: [null],
        }));
        const [sorter, sorted] = [new TimeSorter(entriesPerRun), []];
        for (const entry of entries) sorter.add(entry);
        sorter.drain((entry) => sorted.push(entry));
        sorter.close();
        expect(sorted).toEqual(entries.toSorted((a, b) => a.time - b.time));
      },
    ),
    { numRuns: 30 },
  );
});

const CLEAN = [0, 1, 2, 20].map((second) => line({ second, rest: ' "-" "curl/8"' })).join("");

test.for([
  ["a byte-order mark", `\ufeff${CLEAN}`],
  ["CRLF", CLEAN.replaceAll("\n", "\r\n")],
  ["CR", CLEAN.replaceAll("\n", "\r")],
  ["blank lines", CLEAN.replaceAll("\n", "\n \n\n")],
  ["extra trailing fields", CLEAN.replaceAll("\n", ' 0.003 "10.0.0.5:8080" rt=1\n')],
  ["host names", CLEAN.replaceAll("203.0.113.1", "client.example")],
  ["a virtual host in front", CLEAN.replace(/^2/gm, "app.example:443 2")],
  ["stray bytes", Buffer.from(`\0\0${CLEAN.replace("curl", "\xff\xfe\0").replace("GET /", "GET /\xe9")}`, "latin1")],
  ["a cut-off last line", CLEAN.slice(0, -6)],
  ["another zone", CLEAN.replace("01/Jan/2027:00:00:01 +0000", "31/Dec/2026:19:00:01 -0500")],
  ["gzip", gzipSync(CLEAN)],
  ["gzip that is cut off", gzipSync(CLEAN).subarray(0, -8)],
])("a log with %s gives the same result", async ([, content]) => {
  expect(await run(twice, logOf(content))).toMatchObject({
    requests: 4,
    denied: 1,
    skipped: 0,
    rules: { r: { clients: 1 } },
  });
});

test.for([
  "app.example IP - -",
  "web-1  | IP - -",
  "Jan  1 00:00:00 web nginx[12]: IP - -",
  "IP:5001 - a[b]",
  "IP - two words",
  "198.51.100.1,IP - -",
  "junk,  IP - -",
])("the client is found in %j", async (start) => {
  const log = [1, 2, 2, 2].map((n, i) =>
    line().replace(/^.* - -/, start.replace("IP", `203.0.113.${n}`).replace("5001", 5001 + i)),
  );
  expect((await run(twice, logOf(log.join("")))).rules.r).toMatchObject({
    clients: 2,
    topClients: [{ client: "203.0.113.2" }],
  });
});

test.for([
  [{ algorithm: "token-bucket", window: "10s" }, { burst: 6 }, 19],
  [{ window: "1m" }, { limit: 100, until: new Date(START + 10_000) }, 60],
  [{ window: "1m" }, { limit: 5 }, 1],
])("under %j with an override of %j, the limit that spares all is %i", async ([rule, override, limit]) => {
  const log = Array.from({ length: 60 }, (_, i) => line({ second: i >> 1 })).join("") + line({ ip: "203.0.113.2" });
  const { rules } = await run(
    { rules: { r: { ...rule, limit: 5, overrides: [{ match: { ip: "203.0.113.1" }, ...override }] } } },
    logOf(log),
  );
  expect(rules.r).toMatchObject({ clients: 2, suggestedLimits: { "100%": limit } });
});

test("junk is counted, with its line numbers", async () => {
  const junk = [
    "junk\n",
    line({ request: "\\x16\\x03\\x01" }),
    line().replace("Jan", "Foo"),
    '{"level":"info"}\n',
    `${"x".repeat(500_000)}\n`,
  ];
  const result = await run(twice, logOf([CLEAN, ...junk, line({ second: 40 }), line().slice(0, 30)].join("")));
  expect([result.requests, result.skipped, result.firstSkipped.map((place) => place.line)]).toEqual([
    5,
    6,
    [5, 6, 7, 8, 9],
  ]);
});

test("a forwarded address is believed as the rules would believe it", async () => {
  const file = logOf(
    [1, 2, 3].map((n) => line({ ip: "10.0.0.1", rest: ` "-" "curl/8" "junk, 203.0.113.${n}"` })).join(""),
  );
  expect(await run({ ...twice, trustedProxies: ["private"] }, file)).toMatchObject({
    denied: 0,
    notes: [],
    rules: { r: { clients: 3 } },
  });
  expect((await run({ ...twice, trustedProxies: ["unix"] }, logOf(line({ ip: "unix:" })))).notes).toEqual([
    expect.stringContaining("no forwarded address"),
  ]);
  expect(await run(twice, file)).toMatchObject({
    denied: 1,
    notes: [expect.stringContaining("trustedProxies: [10.0.0.1]")],
  });
});

test("logged statuses drive failures, and what a log cannot feed is listed", async () => {
  const rule = { limit: 2, window: "1m" };
  const rules = {
    login: { ...rule, count: "failures", lockout: "1h" },
    body: { ...rule, key: "body.name" },
    header: { ...rule, key: "header.user-agent" },
    plans: { ...rule, overrides: [{ match: { "user.plan": "pro" }, limit: 9 }] },
    slots: { algorithm: "concurrency", limit: 1 },
  };
  const statuses = [
    [0, 200],
    [0, 200],
    [0, 499],
    [0, 401],
    [100, 401],
    [100, 401],
    [200, 200],
  ];
  const result = await run({ rules }, logOf(statuses.map(([second, status]) => line({ second, status })).join("")));
  expect([result.denied, Object.keys(result.rules), Object.keys(result.notSimulated)]).toEqual([
    1,
    ["login"],
    ["body", "header", "plans", "slots"],
  ]);
});

test("a rule on a cookie is simulated only where the log has cookies", async () => {
  const config = { rules: { r: { key: "cookie.sid", limit: 1, window: "1m" } } };
  expect((await run(config, logOf(line().repeat(3)))).notSimulated).toEqual({ r: "The logs have no cookie.sid." });
  const record = { msec: START / 1000, remote_addr: "203.0.113.1", request: "GET / HTTP/1.1", status: 200 };
  const lines = ["sid=a", "sid=b", "x=1; sid=a"].map((cookie) => JSON.stringify({ ...record, http_cookie: cookie }));
  expect((await run(config, logOf(lines.join("\n")))).rules.r).toMatchObject({ clients: 2, denied: 1 });
});

test("a note says that preflights are not told from other requests", async () => {
  const { notes } = await run(twice, logOf(line() + line({ request: "OPTIONS / HTTP/1.1" }).repeat(2)));
  expect(notes).toEqual([expect.stringMatching(/^2 OPTIONS requests/)]);
});

describe("logs written by real servers", () => {
  const config = {
    trustedProxies: ["loopback"],
    rules: { r: { match: "/a", key: ["ip", "query.q", "header.user-agent"], limit: 2, window: "1h" } },
  };

  async function expectReplayed(port, files) {
    await times(5, (i) =>
      send(port, '/A?q="é"'.replace("é", "%C3%A9"), {
        from: `203.0.113.${i < 4 ? 1 : 2}`,
        headers: { "user-agent": 'say "hi"' },
      }),
    );
    for (const file of files) {
      await expect.poll(async () => (await run(config, file)).requests).toBe(5);
      expect(await run(config, file), file).toMatchObject({
        denied: 2,
        skipped: 0,
        rules: { r: { clients: 2, clientsDenied: 1 } },
      });
    }
  }

  test.skipIf(lacks("nginx"))("nginx, as text and as JSON", async () => {
    const [port, folder] = [await freePort(), tempFolder()];
    const fields = ["time_iso8601", "remote_addr", "request", "status", "http_user_agent", "http_x_forwarded_for"];
    await startNginx(
      port,
      `
      log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
      log_format json escape=json '${JSON.stringify(Object.fromEntries(fields.map((name) => [name, `$${name}`])))}';
      server { listen 127.0.0.1:${port}; access_log ${folder}/main main; access_log ${folder}/json json; return 200; }`,
    );
    await expectReplayed(port, [join(folder, "main"), join(folder, "json")]);
  });

  test.skipIf(lacks("caddy"))("Caddy", async () => {
    const [port, file] = [await freePort(), join(tempFolder(), "access.log")];
    await startCaddy(port, `:${port} {\nlog {\noutput file ${file}\n}\nrespond 200\n}`);
    await expectReplayed(port, [file]);
  });
});

describe("the command", () => {
  const hostile = "/<script>alert(1)</script>\\x1b[2J<img/src=x/onerror=alert(2)>";
  const hostileLog = line({ ip: "<b>host\x1b[31m", request: `GET ${hostile} HTTP/1.1` }).repeat(3);

  test("reads standard input, and prints JSON or text with no control characters", async () => {
    const args = ["replay", "--rules", rulesFile(twice)];
    const json = await tidegate([...args, "--json"], { input: gzipSync(CLEAN) });
    expect([JSON.parse(json.stdout), json.stderr]).toMatchObject([
      { requests: 4, allowed: 3, denied: 1, skipped: 0, rules: { r: { denied: 1, clientsDenied: 1 } } },
      "",
    ]);
    const { stdout } = await tidegate([...args, "-"], { input: hostileLog });
    expect(stdout).toMatch(/Denied 1 of 3 requests[^]*<b>host\\u\{1b\}[^]*99%: 3/);
    expect(stdout).not.toContain("\x1b");
  });

  test("refuses a file with no readable line, a missing one, and a report in a log's place", async () => {
    const args = ["replay", "--rules", rulesFile(twice)];
    expect(await tidegate([...args, logOf(CLEAN), logOf("a,b\n")])).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/No line of[^]*Caddy JSON/),
    });
    expect(await tidegate([...args, logOf("")])).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/empty[^]*Common/),
    });
    expect(await tidegate([...args, "missing.log"])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("Cannot read missing.log"),
    });
    expect(await tidegate([...args, "--html", logOf(CLEAN), logOf(CLEAN)])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("overwrite"),
    });
  });

  test.skipIf(noBrowser)(
    "writes a page that draws its charts, loads nothing, and shows a log's text as text",
    async () => {
      const file = join(tempFolder(), "report.html");
      await tidegate(["replay", "--rules", rulesFile(twice), "--html", file, logOf(CLEAN + hostileLog)]);
      const { page, requests, errors } = await newPage();
      await page.goto(pathToFileURL(file).href);
      expect(await page.innerText("main")).toMatch(/Denied 2 of 7 requests[^]*<b>host[^]*<script>alert\(1\)<\/script>/);
      const isDrawn = (canvas) =>
        canvas
          .getContext("2d")
          .getImageData(0, 0, canvas.width, canvas.height)
          .data.some((value) => value > 0);
      expect(await Promise.all((await page.locator("canvas").all()).map((canvas) => canvas.evaluate(isDrawn)))).toEqual(
        [true, true],
      );
      await page.setViewportSize({ width: 360, height: 700 });
      await expectNoSidewaysScroll(page);
      expect([requests.length, errors]).toEqual([1, []]);
    },
  );
});
