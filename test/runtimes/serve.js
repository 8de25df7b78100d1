import { createApp } from "./app.js";

const { Bun, Deno } = globalThis;
const where = { hostname: "127.0.0.1", port: Number(process.argv[2]) };
if (Bun) Bun.serve({ ...where, fetch: createApp() });
else Deno.serve(where, createApp());
