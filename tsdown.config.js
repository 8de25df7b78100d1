import { defineConfig } from "tsdown";

const adapters = ["node", "express"];

export default defineConfig({
  entry: {
    index: "src/index.ts",
    file: "src/file.ts",
    ...Object.fromEntries(adapters.map((name) => [name, `src/adapters/${name}.ts`])),
  },
  format: ["esm", "cjs"],
  dts: true,
  checks: { legacyCjs: false, pluginTimings: false },
});
