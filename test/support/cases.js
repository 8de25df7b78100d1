import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const read = (name) => readFileSync(new URL(`../cases/${name}`, import.meta.url), "utf8");

export const timelines = JSON.parse(read("timelines.json")).cases;
export const clientAddresses = JSON.parse(read("client-addresses.json")).cases;

const [columns, ...rows] = read("router-paths.tsv")
  .trim()
  .split("\n")
  .map((line) => line.split("\t"));
/** For each raw request line, the handler that it reached in each framework. */
export const routerPaths = rows.map((row) => Object.fromEntries(columns.map((column, i) => [column, row[i]])));

const logFolder = fileURLToPath(new URL("../../../shared/logs/", import.meta.url));

/** The path of a public access log, which is not part of the project. Skips the test if it is absent. */
export function publicLog(name, skip) {
  if (!existsSync(logFolder + name)) skip(`${name} is not in ../shared/logs`);
  return logFolder + name;
}

/** Requests and clients denied by { key: ip, limit: 8, window: 10s }, from a model that keeps every admission. */
export const LOG_DENIALS = {
  "nasa-1995.log": { "fixed-window": [106, 35], "sliding-window": [118, 39], "token-bucket": [20, 6] },
  "apache-2015.log": { "fixed-window": [244, 29], "sliding-window": [288, 34], "token-bucket": [121, 4] },
};
