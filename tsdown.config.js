import { defineConfig } from "tsdown";

const adapters = ["node", "express", "fastify", "koa", "hono", "fetch", "nestjs"];
const entry = {
  ...Object.fromEntries(["index", "file", "redis", "testing"].map((name) => [name, `src/${name}.ts`])),
  ...Object.fromEntries(adapters.map((name) => [name, `src/adapters/${name}.ts`])),
};
const common = { loader: { ".lua": "text" }, dts: true, checks: { legacyCjs: false, pluginTimings: false } };

export default defineConfig([
  { ...common, format: "esm", entry: { ...entry, cli: "src/cli/main.ts" } },
  { ...common, format: "cjs", entry },
]);
