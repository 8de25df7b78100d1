export { type OtelOptions, registerMetrics } from "./admin/metrics/otel.js";
