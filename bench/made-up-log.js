import { closeSync, openSync, writeFileSync } from "node:fs";

const PATHS = [
  "/",
  "/search?q=tide",
  "/api/orders",
  "/api/orders/81723",
  "/static/app.js",
  "/products/blue-kettle",
  "/cart",
  "/login",
];
const AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0 Safari/537.36";

/** Writes a day of Combined Log Format, slightly out of order: visitors who come and go, and a few scripts. The same every time. */
export function writeLog(file, lines) {
  let seed = 1;
  const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
  const out = openSync(file, "w");
  let text = "";
  for (let i = 0; i < lines; i++) {
    const part = i / lines;
    const isScript = part > 0.6 && part < 0.68 && random() < 0.3;
    const client = isScript ? Math.floor(random() ** 2 * 4) : 4 + Math.floor(i / 20 + random() ** 3 * 200);
    const second = Math.floor(86_400 * (part + Math.sin(part * 2 * Math.PI) / 9) + random() * 2);
    const [, day, month, year, time] = new Date(Date.UTC(2027, 0, 1, 0, 0, second)).toUTCString().split(" ");
    const path = PATHS[Math.floor(random() ** (isScript ? 0.3 : 1) * PATHS.length)];
    text += `10.${client >> 16}.${(client >> 8) & 255}.${client & 255} - - [${day}/${month}/${year}:${time} +0000] "GET ${path} HTTP/1.1" 200 5120 "-" "${AGENT}"\n`;
    if (text.length > 1e6 || i === lines - 1) {
      writeFileSync(out, text);
      text = "";
    }
  }
  closeSync(out);
}
