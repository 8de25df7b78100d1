import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { parseRulesFile } from "../../src/rules/load/rules-file.ts";
import { noPostgres, startPostgres } from "../support/postgres.js";
import { output, ROOT } from "../support/process.js";
import { noRedis, startRedis } from "../support/redis.js";

const pages = [
  "README.md",
  "README.zh-CN.md",
  ...readdirSync(join(ROOT, "docs"))
    .filter((name) => name.endsWith(".md"))
    .map((name) => `docs/${name}`),
];
const read = (page) => readFileSync(join(ROOT, page), "utf8");
const blocks = (page, language) =>
  [...read(page).matchAll(new RegExp(`^\`\`\`${language}\n([^]*?)^\`\`\``, "gm"))].map((match) => match[1]);

// Inside the package, so that examples can import it by name.
mkdirSync(join(ROOT, ".scratch"), { recursive: true });
const cwd = mkdtempSync(join(ROOT, ".scratch", "docs-"));
writeFileSync(join(cwd, "tidegate.yaml"), blocks("README.md", "yaml")[0]);
afterAll(() => rmSync(cwd, { recursive: true }));

describe.for(pages)("%s", (page) => {
  for (const [i, rules] of blocks(page, "yaml").entries()) {
    test(`rules ${i + 1} load`, () => expect(parseRulesFile(rules, page).rules.rules).not.toEqual([]));
  }

  for (const [i, source] of blocks(page, "js").entries()) {
    const lacksServer = (noRedis && source.includes("REDIS_URL")) || (noPostgres && source.includes("DATABASE_URL"));
    test.skipIf(lacksServer)(`example ${i + 1} runs`, async () => {
      const env = {
        TIDEGATE_ADMIN_TOKEN: "a-token-for-the-docs",
        ...(source.includes("REDIS_URL") && { REDIS_URL: (await startRedis()).url }),
        ...(source.includes("DATABASE_URL") && { DATABASE_URL: (await startPostgres()).url }),
      };
      const file = join(cwd, `${pages.indexOf(page)}-${i}.js`);
      writeFileSync(file, source);
      const printed = await output(process.execPath, ["--import", join(ROOT, "test/support/visit-example.js"), file], {
        cwd,
        env,
      });
      if (/3000/.test(source)) expect(printed).toMatch(/visited: .*;r=\d/);
    });
  }

  for (const [i, source] of blocks(page, "ts").entries()) {
    test(`TypeScript example ${i + 1} compiles and runs`, async () => {
      writeFileSync(join(cwd, "example.mts"), source);
      const flags =
        "--ignoreConfig --strict --skipLibCheck --module nodenext --types node --experimentalDecorators --rootDir . --outDir out";
      await output("npx", ["tsc", ...flags.split(" "), "example.mts"], { cwd });
      await output(process.execPath, ["out/example.mjs"], { cwd });
    });
  }

  test("its links lead somewhere", () => {
    const anchorsOf = (target) =>
      read(target)
        .match(/^#+ .*/gm)
        .map((line) =>
          line
            .replace(/^#+ |[^\w\- ]/g, "")
            .replaceAll(" ", "-")
            .toLowerCase(),
        );
    const broken = [...read(page).matchAll(/\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)/g)].filter(([, file, anchor]) => {
      const target = file ? join(dirname(page), file) : page;
      return !existsSync(join(ROOT, target)) || (anchor && !anchorsOf(target).includes(anchor));
    });
    expect(broken.map(([link]) => link)).toEqual([]);
  });
});

test("every error code has an entry", () => {
  for (const code of read("src/errors.ts").match(/TG_\w+/g)) expect(read("docs/errors.md")).toContain(code);
});
