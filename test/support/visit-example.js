// Loaded before a docs example: moves its server to a free loopback port, sends it one request, and ends the process.
import { Server } from "node:net";

const { listen } = Server.prototype;
Server.prototype.listen = function (...args) {
  this.once("listening", async () => {
    const response = await fetch(`http://127.0.0.1:${this.address().port}/`);
    console.log("visited:", response.headers.get("ratelimit"));
    process.exit(response.status < 500 ? 0 : 1);
  });
  return listen.call(
    this,
    0,
    "127.0.0.1",
    args.find((arg) => typeof arg === "function"),
  );
};
