import { chromium } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { lacks, pathOf } from "../../scripts/programs.js";

export const noBrowser = lacks("chromium");

/** A page in real Chromium. `requests` and `errors` record what it loads, and what goes wrong in it. */
export async function newPage(options) {
  const browser = await chromium.launch({ executablePath: pathOf("chromium"), args: ["--disable-quic"] });
  onTestFinished(() => browser.close());
  const page = await browser.newPage(options);
  const [requests, errors] = [[], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("dialog", (dialog) => errors.push(`A dialog: ${dialog.message()}`));
  page.on("console", (message) => /Content Security Policy/i.test(message.text()) && errors.push(message.text()));
  return { page, requests, errors };
}

export async function expectNoSidewaysScroll(page) {
  await expect.poll(() => page.evaluate("document.documentElement.scrollWidth - innerWidth")).toBeLessThanOrEqual(0);
}
