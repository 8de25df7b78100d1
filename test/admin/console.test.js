import { readFileSync } from "node:fs";
import express from "express";
import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { createApp } from "../../examples/service/app.js";
import { adminHandler } from "../../src/admin.ts";
import { expectNoSidewaysScroll, newPage, noBrowser } from "../support/browser.js";
import { listen } from "../support/http.js";
import { testLimiter, times } from "../support/limiter.js";
import { noRedis, redisLimiter, startRedis } from "../support/redis.js";

const token = "the-right-token-for-tests";
const { rules } = parse(readFileSync(new URL("../../examples/service/tidegate.yaml", import.meta.url), "utf8"));
const serve = async ({ limiter }) => `http://127.0.0.1:${await listen(createApp(limiter, token))}`;

async function lockOutAndLetIn(usersInstance, supportsInstance, scopeText) {
  const { page: user } = await newPage();
  const logIn = async (password) => {
    await user.goto(`${usersInstance}/login`);
    await user.getByLabel("User name").fill("Annabelle");
    await user.getByLabel("Password").fill(password);
    const [response] = await Promise.all([user.waitForNavigation(), user.getByRole("button").click()]);
    return response.status();
  };
  expect(await times(6, (i) => logIn(i < 5 ? "guess" : "open-sesame"))).toEqual([401, 401, 401, 401, 401, 429]);
  expect(await user.innerText("main")).toMatch(/You can try again in (14|15) minutes/);

  // Support uses the keyboard alone.
  const { page, requests, errors } = await newPage();
  const type = async (text) => (await page.keyboard.type(text), page.keyboard.press("Enter"));
  const tabTo = async (selector) => {
    for (let i = 0; i < 10 && !(await page.locator(`${selector}:focus`).count()); i++) await page.keyboard.press("Tab");
  };
  await page.goto(`${supportsInstance}/admin`);
  await type("wrong");
  await page.getByText("That token is wrong.").waitFor();
  await type(token);
  await page.getByText(/Locked out for (14|15) minutes/).waitFor();
  expect(await page.innerText("main")).toContain(scopeText);

  await tabTo("[type=search]");
  await type("nobody");
  await page.getByText("Nothing is spent").waitFor();
  await page.keyboard.press("ControlOrMeta+A");
  await type("annabelle");
  await page.getByText("a***e").first().waitFor();
  await tabTo("button:text-is('Reset')");
  await page.keyboard.press("Enter");
  await page.getByText("Reset under login.").waitFor();

  await expect.poll(() => logIn("open-sesame"), { interval: 200 }).toBe(200);
  expect([requests.filter((url) => !url.startsWith(`${supportsInstance}/admin`)), errors]).toEqual([[], []]);
}

describe.skipIf(noBrowser)("in Chromium", () => {
  test("a user locks themselves out, is found by name and reset, and logs in", async () => {
    const instance = await serve(testLimiter({ rules }));
    await lockOutAndLetIn(instance, instance, "everything here is this instance's");
  });

  test.skipIf(noRedis)("the same on Redis, with support on another instance", async () => {
    const { url } = await startRedis();
    await lockOutAndLetIn(
      await serve(redisLimiter(url, rules)),
      await serve(redisLimiter(url, rules)),
      "Usage and lockouts are shared",
    );
  });

  test("a name full of markup shows as text, in Chinese, on a phone in the dark", async () => {
    const name = `<img src=x onerror=alert(1)><script>alert("2")</script>${"W".repeat(100)}`;
    const context = testLimiter({ rules: { "<b>": { key: ["user.name", "body.name"], limit: 0, window: "1m" } } });
    const instance = await serve(context);
    await context.limiter.consume("<b>", [name, name]);
    const { page, errors } = await newPage({
      locale: "zh-CN",
      colorScheme: "dark",
      viewport: { width: 360, height: 740 },
    });
    await page.goto(`${instance}/admin/#token=${token}`);
    await page.getByText(name).waitFor();
    await page.locator("canvas").waitFor();
    expect(await page.innerText("main")).toMatch(/被拒绝和被锁定[^]*<i\*\*\*ww[^]*生效中的规则/);
    expect([await page.locator("main img, main script").count(), errors, page.url()]).toEqual([
      0,
      [],
      `${instance}/admin/`,
    ]);
    expect(await page.evaluate("getComputedStyle(document.body).backgroundColor")).toBe("rgb(16, 22, 28)");
    await expectNoSidewaysScroll(page);
    await page.getByRole("button", { name: "English" }).click();
    await page.getByText("Rules in force").waitFor();
  });

  test("a double click on Reset frees the client under the pointer, though another has arrived", async () => {
    const context = testLimiter({ rules: { r: { limit: 1, window: "1h", lockout: "125m" } } });
    const { limiter, time } = context;
    const lockOut = (address) => times(2, () => limiter.consume("r", address));
    for (const address of ["203.0.113.1", "203.0.113.2"]) await lockOut(address);
    const { page } = await newPage();
    await page.goto(`${await serve(context)}/admin/#token=${token}`);
    const row = page.getByRole("listitem").filter({ hasText: "Locked out for 2 hours 5 minutes" }).first();
    const meant = await row.locator("bdi").innerText();
    await row.getByRole("button", { name: "Reset" }).hover();
    time.now += 1000;
    await lockOut("203.0.113.3");
    await times(2, () => page.waitForResponse(/inspect/));
    for (const clickCount of [1, 2]) {
      await page.mouse.down({ clickCount });
      await page.mouse.up({ clickCount });
      await page.getByText("203.0.113.3").waitFor();
    }
    const addresses = [1, 2, 3].map((i) => `203.0.113.${i}`);
    const freed = await Promise.all(addresses.map(async (address) => (await limiter.peek("r", address)).allowed));
    expect(addresses.filter((_, i) => freed[i])).toEqual([meant]);
  });

  test("a rule's wait is listed, in both languages", async () => {
    const instance = await serve(testLimiter({ rules: { r: { limit: 1, window: "1m", wait: "2s" } } }));
    const { page } = await newPage({ locale: "zh-CN" });
    await page.goto(`${instance}/admin/#token=${token}`);
    await expect.poll(() => page.innerText("body"), { timeout: 10_000 }).toContain("最多等待 2 秒");
    await page.getByRole("button", { name: "English" }).click();
    await expect.poll(() => page.innerText("body")).toContain("waits up to 2s");
  });

  test("another site can neither read nor reset, even with the token and behind the app's CORS", async () => {
    const { limiter } = testLimiter({ rules: { r: { limit: 1, window: "1h" } } });
    await limiter.consume("r", "203.0.113.1");
    const allowAll = (request, response, next) => {
      response.set({
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Allow-Headers": "authorization, content-type",
      });
      return request.method === "OPTIONS" ? response.sendStatus(204) : next();
    };
    const admin = `http://127.0.0.1:${await listen(express().use(allowAll, adminHandler(limiter, { token })))}`;
    const { page } = await newPage();
    await page.goto(`http://127.0.0.1:${await listen((request, response) => response.end("Another site."))}`);
    const attempt = ([url, init]) =>
      fetch(url, init).then(
        (response) => response.text(),
        () => "",
      );
    const headers = { authorization: `Bearer ${token}` };
    const reset = { method: "POST", body: '{"pairs":{"ip":"203.0.113.1"}}' };
    for (const call of [
      [`${admin}/api/status`, { headers }],
      [`${admin}/api/reset`, { ...reset, headers }],
      [`${admin}/api/reset`, { ...reset, mode: "no-cors" }],
    ]) {
      expect(await page.evaluate(attempt, call)).toBe("");
    }
    expect((await limiter.peek("r", "203.0.113.1")).allowed).toBe(false);
  });
});
