import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { describe, expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { proxyTo } from "../support/apps/gateway.js";
import { freePort, listen, LOOPBACK, open, send, sendRaw, statusOf } from "../support/http.js";
import { deferred, testLimiter, times } from "../support/limiter.js";

const one = { limit: 1, window: "1m" };

async function echo(request, response) {
  const body = (await buffer(request)).toString("latin1");
  response.end(JSON.stringify({ url: request.url, headers: request.rawHeaders, body }));
}

async function proxied(rules, upstream = echo, options) {
  const context = testLimiter({ rules });
  return {
    ...context,
    ...(await proxyTo(typeof upstream === "number" ? upstream : await listen(upstream), context.limiter, options)),
  };
}

describe("what passes", () => {
  test("target, body and repeated headers are unchanged; hop-by-hop headers go; the address is added", async () => {
    const { port } = await proxied({});
    const headers = {
      "X-Tag": ["a", "b\xe9"],
      Connection: "close, X-Private, Content-Type",
      "X-Private": "1",
      TE: "trailers",
      "Content-Type": "a/b",
      Host: "app.example",
    };
    const { json } = await send(port, "PUT //a/../%2e%2E/b;c?d=%zz&&#e", {
      from: "203.0.113.1",
      headers,
      body: Buffer.from([0, 255, 13]),
    });
    expect([json.url, json.body]).toEqual(["//a/../%2e%2E/b;c?d=%zz&&#e", "\0\xff\r"]);
    const seen = json.headers.join("|");
    expect(seen).toContain("X-Tag|a|X-Tag|b\xe9|Content-Type|a/b|X-Forwarded-For|127.0.0.1|Via|1.1 tidegate");
    expect(seen).toContain("app.example");
    expect(seen).not.toMatch(/private|trailers/i);
  });

  test("so are the response's, but for the outcome, and a redirect is not followed", async () => {
    const { port } = await proxied({ one }, (request, response) => {
      const headers = {
        Location: "/next",
        "Set-Cookie": ["a=1", "b=\xe9"],
        Connection: "X-Private",
        "X-Private": "1",
        "Tidegate-Outcome": "failure",
      };
      response.writeHead(302, "Elsewhere", headers).end();
    });
    const { status, headers } = await send(port, "/");
    expect(status).toBe(302);
    expect(headers).toMatchObject({ location: "/next", "set-cookie": ["a=1", "b=\xe9"], ratelimit: '"one";r=0;t=60' });
    expect(Object.keys(headers).filter((name) => /private|outcome/.test(name))).toEqual([]);
  });

  test("a file name in raw UTF-8 keeps its bytes", async () => {
    const disposition = Buffer.from('attachment; filename="报表.csv"');
    const head = Buffer.from("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Disposition: ");
    const { port } = await proxied({}, (request) =>
      request.socket.end(Buffer.concat([head, disposition, Buffer.from("\r\n\r\nx")])),
    );
    expect((await sendRaw(port, "GET /")).reply).toContain(String(disposition));
  });

  test("no request makes it connect anywhere but the upstream", async () => {
    let visits = 0;
    const other = `127.0.0.1:${await listen(createServer().on("connection", () => visits++))}`;
    const { port } = await proxied({});
    for (const line of [`GET http://${other}/a`, `GET //${other}/a`, `GET /@${other}/a`])
      expect((await sendRaw(port, line)).status).toBe(200);
    expect((await sendRaw(port, `GET http://${other}/a?b`)).reply).toContain('"url":"/a?b"');
    expect((await sendRaw(port, `CONNECT ${other}`)).status).not.toBe(200);
    expect(await statusOf(port, "/", { headers: { host: other } })).toBe(200);
    expect(visits).toBe(0);
  });

  test("server-sent events arrive one by one, and the stream may idle", async () => {
    const stream = deferred();
    const upstream = (request, response) => (
      response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders(),
      stream.resolve(response)
    );
    const { port } = await proxied({}, upstream, { clientTimeoutMs: 100, upstreamTimeoutMs: 100 });
    const client = open(port, "/");
    const events = (await client.response).setEncoding("utf8");
    const source = await stream.promise;
    setTimeout(() => source.write("data: 1\n\n"), 1500);
    expect(await once(events, "data")).toEqual(["data: 1\n\n"]);
    events.on("error", () => {});
    client.hangUp();
    await once(source, "close");
  });

  test("a WebSocket is limited, then passed on, and holds its slot until it closes", async () => {
    const server = createServer();
    new WebSocketServer({ server }).on("connection", (socket) =>
      socket.on("message", (data) => socket.send(`echo ${data}`)),
    );
    const { port, limiter } = await proxied({ sockets: { algorithm: "concurrency", limit: 1 } }, server);
    const first = new WebSocket(`ws://${LOOPBACK}:${port}/chat`);
    await once(first, "open");
    first.send("hello");
    expect(String((await once(first, "message"))[0])).toBe("echo hello");
    const [, denial] = await once(new WebSocket(`ws://${LOOPBACK}:${port}/chat`), "unexpected-response");
    expect([denial.statusCode, JSON.parse(await text(denial)).rule]).toEqual([429, "sockets"]);
    first.terminate();
    await expect.poll(async () => (await limiter.peek("sockets", LOOPBACK)).allowed).toBe(true);
  });

  test("an upgrade to anything else is an ordinary request", async () => {
    const { port } = await proxied({});
    const { json } = await send(port, "POST /", {
      body: "hello",
      headers: { Connection: "Upgrade, HTTP2-Settings", Upgrade: "h2c", "HTTP2-Settings": "AA" },
    });
    expect(json.body).toBe("hello");
    expect(json.headers.join()).not.toMatch(/h2c|http2/i);
  });
});

describe("failures", () => {
  test("a dead upstream gives 502, a silent one 504, and both free the slot", async () => {
    const rules = { slots: { algorithm: "concurrency", limit: 1 } };
    const dead = await proxied(rules, await freePort());
    expect(await times(2, () => statusOf(dead.port, "POST /", { body: "x" }))).toEqual([502, 502]);
    expect(dead.logs).toEqual([expect.stringContaining("ECONNREFUSED")]);
    const silent = await proxied(rules, () => {}, { upstreamTimeoutMs: 50 });
    expect(await times(2, () => statusOf(silent.port, "/"))).toEqual([504, 504]);
  });

  test("a 304 may state a length", async () => {
    const { port } = await proxied({}, (request, response) => response.writeHead(304, { "Content-Length": 50 }).end());
    expect(await times(2, () => statusOf(port, "/"))).toEqual([304, 304]);
  });

  test("an upload is invited only if it may pass", async () => {
    const { port } = await proxied({ one });
    const firstLine = async () => {
      const socket = connect(port, LOOPBACK);
      socket.write("POST / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n");
      for await (const reply of socket) return String(reply).split("\r")[0];
    };
    expect(await times(2, firstLine)).toEqual(["HTTP/1.1 100 Continue", "HTTP/1.1 429 Too Many Requests"]);
  });

  test("a client that pipelines and leaves frees every upstream request", async () => {
    const waiting = new Set();
    const { port } = await proxied({}, (request, response) =>
      waiting.add(response.on("close", () => waiting.delete(response))),
    );
    const socket = connect(port, LOOPBACK);
    socket.write("GET / HTTP/1.1\r\nHost: x\r\n\r\n".repeat(20));
    await expect.poll(() => waiting.size).toBe(20);
    socket.destroy();
    await expect.poll(() => waiting.size).toBe(0);
  });

  test("a response that the upstream cuts short does not look whole", async () => {
    const { port } = await proxied({}, (request, response) => response.write("part", () => response.destroy()));
    await expect(send(port, "/")).rejects.toThrow();
  });

  test.for([
    ["sends nothing", ""],
    ["stalls in its headers", "GET / HTTP/1.1\r\nHost"],
    ["stalls in its body", "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n"],
    ["drips its body", "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9999\r\n\r\n", true],
  ])("a client that %s is cut off", async ([, start, drips]) => {
    const { port } = await proxied({}, (request) => request.resume(), { clientTimeoutMs: 200 });
    const socket = connect(port, LOOPBACK)
      .on("error", () => {})
      .resume();
    socket.write(start);
    const drip = setInterval(() => drips && socket.write("x"), 20);
    await expect.poll(() => socket.destroyed).toBe(true);
    clearInterval(drip);
  });

  test("a client that does not read is cut off, and the upstream is held back until then", async () => {
    let chunks = 0;
    const closed = deferred();
    const endless = new Readable({ read: () => (chunks++, endless.push(Buffer.alloc(65_536))) });
    const { port } = await proxied({}, (request, response) => endless.pipe(response.on("close", closed.resolve)), {
      clientTimeoutMs: 150,
    });
    const socket = connect(port, LOOPBACK).on("error", () => {});
    socket.write("GET / HTTP/1.1\r\nHost: x\r\n\r\n");
    await closed.promise;
    socket.destroy();
    expect(chunks).toBeLessThan(1000);
  });
});

describe("a field of the body", () => {
  const rules = { login: { ...one, match: "POST /login", key: "body.user_name" } };
  const typed = (type, body, more) => ({ body, headers: { "content-type": type, ...more } });
  const json = (body, more) => typed("application/json", body, more);
  const big = JSON.stringify({ user_name: "ann", pad: "x".repeat(300_000) });
  const chunked = (options) => ({
    ...options,
    headers: { ...options.headers, "content-length": [], "transfer-encoding": "chunked" },
  });

  test.for([
    ["JSON", "", json('{"a":{"user_name":"x"},"b":["user_name",{"user_name":1}],"user_name":"Ann"}'), 429],
    ["an escaped name", "", json('{"\\u0075ser_name":"\\u0061nn"}'), 429],
    ["another letter case", "", json('{"USER_NAME":"ann"}'), 429],
    ["a chunked body", "", chunked(json('{"user_name":"ann"}')), 429],
    ["a JSON subtype", "", typed("application/vnd.api+json; charset=UTF-8", '{"user_name":"ann"}'), 429],
    ["a form", "", { form: "a=1&user%5Fname=+ann" }, 429],
    ["PHP's spelling", "", { form: "+user.name=ann" }, 429],
    ["the query alone", "?user_name=ann", {}, 429],
    ["the query, beside a form", "?user_name=ann", { form: "password=x" }, 429],
    ["someone else", "", { form: "user_name=bob&note=a;b" }, 200],
    ["a repeat", "", json('{"user_name":"ann","user_name":"x"}'), 400],
    ["a repeat in another case", "", json('{"User_Name":"ann","user_name":"x"}'), 400],
    ["a repeat in a form", "", { form: "user_name=x&User_name=ann" }, 400],
    ["a repeat in the query", "?user_name=ann", { form: "user_name=x" }, 400],
    ["a repeat after a semicolon", "", { form: "user_name=x&a=1;user_name=ann" }, 400],
    ["text after a bracket", "?user_name=x", { form: "a=1&[user_name]y=ann" }, 400],
    ["invalid UTF-8", "", { form: "user_name=%41%ff" }, 400],
    ["a number that parsers round differently", "", json('{"user_name":100000000000000000001}'), 400],
    ["a list", "", { form: "user_name[]=ann" }, 400],
    ["a list in JSON", "", json('{"user_name":["ann"]}'), 400],
    ["a list of objects", "", json('[{"user_name":"ann"}]'), 400],
    ["lenient JSON", "", json("{user_name:'ann'}"), 400],
    ["JSON dressed as a form", "", { form: '{"user_name":"ann","a":"&user_name=x&"}' }, 400],
    ["an oversized body", "", json(big), 413],
    ["an oversized chunked body", "", chunked(json(big)), 413],
    ["a compressed body", "", json(gzipSync('{"user_name":"ann"}'), { "content-encoding": "gzip" }), 415],
    ["a multipart body", "", typed("multipart/form-data; boundary=b", "--b--"), 415],
    ["another charset", "", typed("application/json; charset=utf-16", "{}"), 415],
    ["two content types", "", typed(["application/json", "application/x-www-form-urlencoded"], "{}"), 415],
  ])("in %s", async ([, query, options, status]) => {
    const { port } = await proxied(rules);
    expect((await send(port, "POST /login", json('{ "user_name": "ann" }'))).json.body).toBe('{ "user_name": "ann" }');
    expect(
      await statusOf(port, `POST /login${query}`, {
        ...options,
        headers: { connection: "keep-alive", ...options.headers },
      }),
    ).toBe(status);
  });

  test("may be nested", async () => {
    const { port } = await proxied({ r: { ...one, key: "body.user.id" } });
    const bodies = [
      json('{"id":1,"user":{"a":{"id":2},"id":77}}'),
      { form: "user[id]=77" },
      json('{"user":{"id":1},"User":{"id":2}}'),
    ];
    expect(await times(3, (i) => statusOf(port, "POST /", bodies[i]))).toEqual([200, 429, 400]);
  });

  test("is not looked for on other routes, and a shadow rule lets any body through whole", async () => {
    const { port } = await proxied({ ...rules, trial: { ...rules.login, match: "/trial", mode: "shadow" } });
    for (const path of ["/upload", "/trial"])
      expect((await send(port, `POST ${path}`, chunked(json(big)))).json.body).toBe(big);
  });

  test("a query field is looked for in a form too, and a header under its CGI name", async () => {
    const { port } = await proxied({
      q: { ...one, match: "/q", key: "query.phone" },
      h: { ...one, match: "/h", key: "header.x-key" },
    });
    expect([await statusOf(port, "/q?phone=1"), await statusOf(port, "POST /q", { form: "phone=1" })]).toEqual([
      200, 429,
    ]);
    const variants = [{ "x-key": "a" }, { x_key: "a" }, { "x-key": "b", x_key: "a" }];
    expect(await times(3, (i) => statusOf(port, "/h", { headers: variants[i] }))).toEqual([200, 429, 400]);
  });
});

test("each denial is one masked line, and a flood is summed up", async () => {
  const { port, denials } = await proxied({
    a: { limit: 0, window: "1m", key: ["ip", "query.token"] },
    b: { limit: 0, window: "1m" },
  });
  await send(port, "/x?token=very-secret-token");
  expect(denials).toEqual([
    {
      time: expect.any(String),
      event: "denied",
      status: 429,
      rule: "a",
      key: { ip: LOOPBACK, "query.token": "ve***en" },
      method: "GET",
      path: "/x",
      retryAfterMs: null,
    },
  ]);
  const socket = connect(port, LOOPBACK).resume();
  socket.write("GET / HTTP/1.1\r\nHost: x\r\n\r\n".repeat(300));
  await expect.poll(() => denials.reduce((sum, { lines = 1 }) => sum + lines, 0)).toBe(301);
  expect(denials.length).toBeLessThan(210);
  socket.destroy();
});
