import { defineConfig } from "tsdown";

const adapters = ["node", "express", "fastify", "koa", "hono", "fetch", "nestjs"];

export default defineConfig({
  entry: {
    index: "src/index.ts",
    file: "src/file.ts",
    redis: "src/redis.ts",
    testing: "src/testing.ts",
    ...Object.fromEntries(adapters.map((name) => [name, `src/adapters/${name}.ts`])),
  },
  format: ["esm", "cjs"],
  loader: { ".lua": "text" },
  dts: true,
  checks: { legacyCjs: false, pluginTimings: false },
});
