import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { SignJWT } from "jose";
import { expect, test } from "vitest";
import { startGateway } from "../support/cli.js";
import { listen, LOOPBACK, send } from "../support/http.js";
import { tempFolder } from "../support/limiter.js";

const SECRET = "a-secret-that-only-this-test-knows";
const ADMIN_TOKEN = "an-admin-token-that-is-long-enough";
const rules = { api: { key: "user.id", limit: 1, window: "1h", lockout: "1h" } };

/** Its failure echoes the credential, as a careless error page does. */
const service = ({ headers: { cookie } }, response) =>
  response.end(cookie?.includes("good") ? JSON.stringify({ id: "ann", cookie }) : `${cookie} is unknown`);

const signed = (secret) => new SignJWT({ sub: "ann" }).setProtectedHeader({ alg: "HS256" }).sign(Buffer.from(secret));

test.each(["jwt", "ask"])("under %s, no credential reaches a log, the console or the store", async (kind) => {
  const url = `http://${LOOPBACK}:${await listen(service)}`;
  const user = kind === "jwt" ? { jwt: { secret: "${JWT_SECRET}", cookie: "s" } } : { ask: url, by: "cookie.s" };
  const credentials = kind === "jwt" ? [await signed("forged"), await signed(SECRET)] : ["bad-7f3a", "good-9c1e"];
  const folder = tempFolder();
  const gateway = await startGateway(
    { gateway: { user }, rules },
    ["--upstream", url, "--sqlite", join(folder, "counts.db"), "--admin-port", "0"],
    { env: { JWT_SECRET: SECRET, TIDEGATE_ADMIN_TOKEN: ADMIN_TOKEN } },
  );
  for (const credential of credentials)
    for (const status of [200, 429])
      expect((await send(gateway.port, "/", { headers: { cookie: `s=${credential}` } })).status).toBe(status);
  await gateway.waitFor(/"user.id":"ann"/);

  const [, adminPort] = await gateway.waitFor(/console is at http:\/\/127\.0\.0\.1:(\d+)/);
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
  const admin = (line, json) => send(Number(adminPort), line, { headers, json });
  const pages = [
    await admin("POST /api/inspect", { pairs: { "user.id": "ann" } }),
    await admin("/api/status"),
    await admin("/metrics"),
  ];
  expect(pages.map(({ status }) => status)).toEqual([200, 200, 200]);
  expect(pages[0].body).toContain('"ann"');
  const stored = readdirSync(folder).map((name) => readFileSync(join(folder, name), "latin1"));
  const everything = [gateway.text, ...pages.map(({ body }) => body), ...stored].join("\n");
  for (const hidden of [SECRET, ...credentials]) expect(everything).not.toContain(hidden.split(".").at(-1));
});
