// What Node takes just to read a log and split its lines into fields.
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { createInterface } from "node:readline";

let requests = 0;
const lines = createInterface({ input: createReadStream(process.argv[2]) });
lines.on("line", (line) => (requests += Number(line.split(" ").length > 1)));
await once(lines, "close");
console.log(JSON.stringify({ requests }));
