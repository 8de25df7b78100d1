import { defineConfig } from "tsdown";
import { embed } from "./scripts/embed-plugin.js";

const adapters = ["node", "express", "fastify", "koa", "hono", "fetch", "nestjs"];
const entry = {
  ...Object.fromEntries(["index", "file", "redis", "admin", "testing"].map((name) => [name, `src/${name}.ts`])),
  ...Object.fromEntries(adapters.map((name) => [name, `src/adapters/${name}.ts`])),
};
const common = { plugins: [embed], dts: true, checks: { legacyCjs: false, pluginTimings: false } };

export default defineConfig([
  { ...common, format: "esm", entry: { ...entry, cli: "src/cli/main.ts" } },
  { ...common, format: "cjs", entry },
]);
