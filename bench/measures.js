// Each measure gives tables of figures, and scores against the targets.
import { setTimeout as sleep } from "node:timers/promises";
import { exec, freePort, here, interleaved, load, scratchFile, start, startRedis, worker } from "./harness.js";
import { lists } from "./long-lists.js";
import { writeLog } from "./made-up-log.js";
import { postgres } from "./postgres.js";
import { sqlite } from "./sqlite/measure.js";
import { waiting } from "./waiting.js";

const PEERS = ["hitlimit", "@fastify/rate-limit", "express-rate-limit", "rate-limiter-flexible"];
const SLIDING = "Tidegate, sliding window";
const MANY_SLOTS = "Tidegate, sliding window, a new slot each time";
const BUCKET = "Tidegate, token bucket";
const LIMIT = 1e9;
const CLI = here("../dist/cli.mjs");

const bothWays = (names) => names.flatMap((name) => (name === "hitlimit" ? name : [name, `${name}, pipelined`]));
const of = (rows, name) => rows.find((row) => row.name === name).median;
const peersIn = (rows) => rows.filter(({ name }) => !/^(Tidegate|no limiter)/.test(name));
const fastest = (rows) => peersIn(rows).reduce((best, row) => (row.median > best.median ? row : best));
const lowest = (rows) => Math.min(...peersIn(rows).map(({ median }) => median));
const atLeast = (title, value, target) => ({ title, value, target, higherWins: true });
const atMost = (title, value, target, unit = "×") => ({ title, value, target, unit, higherWins: false });

async function withRedis(action) {
  const redis = await startRedis();
  return action(redis.url).finally(redis.stop);
}

async function memory(rounds) {
  const run = (keys, passes) =>
    interleaved(["Tidegate", "Tidegate, awaited", SLIDING, MANY_SLOTS, BUCKET, ...PEERS], rounds, (contender) =>
      worker("memory", { contender, keys, passes }),
    );
  const [million, hot] = [await run(1e6, 3), (await run(1e4, 500))("perSecond")];
  const [many, bytes] = [million("perSecond"), million("bytes")];
  const ours = (name) => Math.min(of(many, name) / of(many, "Tidegate"), of(hot, name) / of(hot, "Tidegate"));
  return {
    tables: { "In memory": { "1M keys, a second": many, "10k keys, a second": hot, "Bytes a key": bytes } },
    scores: [
      atLeast("Memory, 1M keys: speed against the fastest peer", of(many, "Tidegate") / fastest(many).median, 1.8),
      atLeast("Memory, 10k keys: speed against hitlimit", of(hot, "Tidegate") / of(hot, "hitlimit"), 0.9),
      atLeast(
        "Memory, 10k keys: speed against the next peer",
        of(hot, "Tidegate") / fastest(hot.filter(({ name }) => name !== "hitlimit")).median,
        1.5,
      ),
      atMost("Bytes a key, fixed window", of(bytes, "Tidegate"), 48, ""),
      atMost("Bytes a key, sliding window in one slot", of(bytes, SLIDING), 64, ""),
      atLeast("Sliding window, one slot: speed against our fixed window", ours(SLIDING), 0.7),
      atLeast("Sliding window, a new slot each time: the same", ours(MANY_SLOTS), 0.7),
      atLeast("Token bucket: speed against our fixed window", ours(BUCKET), 0.7),
    ],
  };
}

async function stall(rounds) {
  const rows = (
    await interleaved(["Tidegate", ...PEERS], Math.min(rounds, 3), (contender) => worker("stall", { contender }))
  )("stallMs");
  return {
    tables: { "In memory": { "Longest stall, ms": rows } },
    scores: [atMost("Longest stall against the best peer's", of(rows, "Tidegate") / lowest(rows), 1 / 3)],
  };
}

const redis = (rounds) =>
  withRedis(async (url) => {
    const run = (names, job) =>
      interleaved(names, Math.min(rounds, 3), (contender) =>
        worker("redis", { contender, url, keys: 1e4, inFlight: 64, calls: 2e5, ...job }),
      );
    const all = ["Tidegate", ...bothWays(PEERS)];
    const busy = await run(all);
    const [speed, cpu] = [busy("perSecond"), busy("cpuMicroseconds")];
    const single = (await run(all, { inFlight: 1, calls: 4e4 }))("perSecond");
    const three = (await run(["Tidegate, three rules", ...bothWays(["rate-limiter-flexible union"])], { calls: 1e5 }))(
      "perSecond",
    );
    const flood = (
      await run(["Tidegate", "hitlimit", "rate-limiter-flexible, blocking in memory"], {
        keys: 1,
        limit: 10,
        calls: 1e6,
      })
    )("perSecond");
    return {
      tables: {
        "Through Redis": {
          "64 in flight, a second": speed,
          "Redis CPU each, µs": cpu,
          "1 in flight, a second": single,
          "One denied key, a second": flood,
        },
        "Three rules through Redis": { "64 in flight, a second": three },
      },
      scores: [
        atLeast(
          "Redis, 64 in flight: speed against the fastest peer",
          of(speed, "Tidegate") / fastest(speed).median,
          3,
        ),
        atMost(
          "Redis, 64 in flight: Redis CPU against that peer's",
          of(cpu, "Tidegate") / of(cpu, fastest(speed).name),
          0.5,
        ),
        atLeast(
          "Redis, three rules: speed against the union",
          of(three, "Tidegate, three rules") / fastest(three).median,
          8,
        ),
        atLeast(
          "Redis, 1 in flight: speed against the fastest peer",
          of(single, "Tidegate") / fastest(single).median,
          0.85,
        ),
        atLeast("Redis, one denied key: speed against hitlimit", of(flood, "Tidegate") / of(flood, "hitlimit"), 20),
      ],
    };
  });

/** Loads one app, then checks that its limiter counted exactly what it served. */
async function serve(job, flags) {
  const server = await start(
    process.execPath,
    [here("workers/server.js"), JSON.stringify({ ...job, limit: LIMIT })],
    /Listening on .*:(\d+)/,
  );
  const perSecond = await load(server.port, flags);
  await sleep(100);
  const response = await fetch(`http://127.0.0.1:${server.port}/`, {
    headers: job.checkedClient && { "x-forwarded-for": job.checkedClient },
  });
  const remaining =
    response.headers.get("x-ratelimit-remaining") ?? /r=(\d+)/.exec(response.headers.get("ratelimit"))?.[1];
  const served = Number(await response.text());
  if (job.contender !== "no limiter" && LIMIT - remaining !== served)
    throw new Error(`${job.contender} counted ${LIMIT - remaining} of ${served} requests.`);
  await server.stop();
  return { perSecond, microseconds: 1e6 / perSecond };
}

/** All of a framework's runs are interleaved together, since each is judged against the one with no limiter. */
function overHttp(framework, peer, rounds, figure, job, flags) {
  const names = ["no limiter", "Tidegate", peer, ...["Tidegate", ...bothWays([peer])].map((name) => `Redis ${name}`)];
  return withRedis(async (url) => {
    const measure = (name) =>
      serve(
        { ...job, framework, contender: name.replace("Redis ", ""), url: name.startsWith("Redis") ? url : undefined },
        flags,
      );
    const rows = (await interleaved(names, rounds, measure))(figure);
    return {
      Memory: rows.slice(0, 3),
      Redis: [rows[0], ...rows.slice(3).map((row) => ({ ...row, name: row.name.replace("Redis ", "") }))],
    };
  });
}

async function express(rounds) {
  const table = await overHttp("express", "express-rate-limit", rounds, "microseconds");
  const added = (rows) => {
    const [ours, theirs] = [of(rows, "Tidegate"), lowest(rows)].map((time) => time - of(rows, "no limiter"));
    // A limiter that seems to save time is noise, and meets no target.
    return ours > 0 && theirs > 0 ? ours / theirs : NaN;
  };
  return {
    tables: { "Express, µs a request": table },
    scores: Object.entries(table).map(([store, rows]) =>
      atMost(`Express, ${store}: time added against express-rate-limit's`, added(rows), 0.5),
    ),
  };
}

async function fastify(rounds) {
  const table = await overHttp("fastify", "@fastify/rate-limit", rounds, "perSecond", { checkedClient: "10.0.0.1" }, [
    "-s",
    here("workers/many-clients.lua"),
  ]);
  const score = (store, target) =>
    atLeast(
      `Fastify, ${store}: speed against @fastify/rate-limit`,
      of(table[store], "Tidegate") / fastest(table[store]).median,
      target,
    );
  return { tables: { "Fastify, requests a second": table }, scores: [score("Memory", 1), score("Redis", 1.4)] };
}

async function rules(rounds) {
  const rows = (
    await interleaved(["10 rules", "1000 rules"], rounds, (name) =>
      worker("many-rules", { contender: name, rules: parseInt(name) }),
    )
  )("microseconds");
  return {
    tables: { "Many rules": { "µs a request": rows } },
    scores: [atMost("1,000 rules: time against 10", of(rows, "1000 rules") / of(rows, "10 rules"), 1.5)],
  };
}

async function startNginx(name, httpBlock) {
  const port = await freePort();
  const config = `daemon off; master_process off; pid ${name}.pid; error_log stderr notice; events {} http { access_log off; keepalive_requests ${LIMIT}; ${httpBlock(port)} }`;
  const file = scratchFile(`${name}.conf`, config);
  return { ...(await start("nginx", ["-e", "stderr", "-p", ".", "-c", file], /nginx\//)), port };
}

async function gateway(rounds) {
  const upstream = await startNginx("upstream", (port) => `server { listen 127.0.0.1:${port}; return 200 ok; }`);
  const ours = (config) => () =>
    start(
      process.execPath,
      [
        CLI,
        "serve",
        "--memory",
        "--rules",
        scratchFile("gateway.yaml", config),
        "--port",
        "0",
        "--upstream",
        `http://127.0.0.1:${upstream.port}`,
      ],
      /on http:.*:(\d+),/,
    );
  const nginx = (limit) => () =>
    startNginx(
      "proxy",
      (
        port,
      ) => `limit_req_zone $binary_remote_addr zone=z:1m rate=1000000r/s; upstream app { server 127.0.0.1:${upstream.port}; keepalive 64; }
      server { listen 127.0.0.1:${port}; location / { ${limit} proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""; } }`,
    );
  const contenders = {
    Tidegate: ours(`rules: { default: { algorithm: fixed-window, limit: ${LIMIT}, window: 1h } }`),
    "Tidegate, no rules": ours("rules: {}"),
    "nginx limit_req": nginx("limit_req zone=z burst=1000000 nodelay;"),
    "nginx, no limit": nginx(""),
  };
  const measure = async (name) => {
    const server = await contenders[name]();
    const perSecond = await load(server.port);
    const { headers } = await fetch(`http://127.0.0.1:${server.port}/`);
    await server.stop();
    // The load lasts five seconds, of which three are timed.
    if (name === "Tidegate" && !(LIMIT - /r=(\d+)/.exec(headers.get("ratelimit"))?.[1] > 3 * perSecond))
      throw new Error("The gateway did not count its requests.");
    return { perSecond };
  };
  const rows = (await interleaved(Object.keys(contenders), rounds, measure).finally(upstream.stop))("perSecond");
  return {
    tables: { Gateway: { "Requests a second": rows } },
    scores: [
      atLeast(
        "Gateway: speed against itself with no rules",
        of(rows, "Tidegate") / of(rows, "Tidegate, no rules"),
        0.9,
      ),
    ],
  };
}

async function replay() {
  const LINES = 1e7;
  const log = scratchFile("access.log");
  writeLog(log, LINES);
  const rulesFile = scratchFile(
    "replay.yaml",
    "exempt: [/health, /static/**]\nrules: { default: { limit: 20, window: 1m } }",
  );
  const commands = {
    "tidegate replay": [CLI, "replay", "--json", "--rules", rulesFile, log],
    "read and split": [here("workers/split-log.js"), log],
  };
  const figures = await interleaved(Object.keys(commands), 1, async (name) => {
    const began = performance.now();
    const { stdout, stderr } = await exec(process.execPath, [
      "--import",
      here("workers/peak-memory.js"),
      ...commands[name],
    ]);
    if (JSON.parse(stdout).requests !== LINES) throw new Error(`${name} missed some lines.`);
    return { seconds: (performance.now() - began) / 1000, megabytes: Number(stderr) };
  });
  const [seconds, megabytes] = [figures("seconds"), figures("megabytes")];
  return {
    tables: { "Ten million log lines": { Seconds: seconds, "Peak MB": megabytes } },
    scores: [
      atMost(
        "Replay: time against reading and splitting",
        of(seconds, "tidegate replay") / of(seconds, "read and split"),
        5,
      ),
      atMost("Replay: peak MB", of(megabytes, "tidegate replay"), 500, ""),
    ],
  };
}

export const MEASURES = {
  memory,
  stall,
  sqlite,
  redis,
  postgres,
  waiting,
  express,
  fastify,
  rules,
  lists,
  gateway,
  replay,
};
