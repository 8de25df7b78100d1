import { adminHandler } from "../../src/admin.ts";
import { listen, send } from "./http.js";

export const token = "the-right-token-for-tests";
export const bearer = (text) => ({ authorization: `Bearer ${text}` });

/** Serves the admin handler of `context.limiter`. */
export async function withAdmin(context, options) {
  const port = await listen(adminHandler(context.limiter, { token, ...options }));
  const call = (line, json) => send(port, line, { json, headers: bearer(token) });
  const budgets = async (route, json) => (await call(`POST /api/${route}`, json)).json.budgets;
  return { ...context, port, call, budgets, status: async () => (await call("/api/status")).json };
}
