export { type AdminHandler, adminHandler, type AdminOptions } from "./admin/handler.js";
export { registerMetrics } from "./admin/metrics.js";
