import { createLimiter } from "tidegate";

let now = Date.now();
const limiter = createLimiter({ rules: { demo: { limit: 5, window: "1s" } } }, { clock: () => now });

for (let i = 1; i <= 15; i++, now += 100) {
  const { allowed, remaining, retryAfterMs } = await limiter.consume("demo", "one client");
  console.log(`#${i}`, allowed ? `allowed, ${remaining} left` : `denied, retry in ${retryAfterMs} ms`);
  await new Promise((resolve) => setTimeout(resolve, 100));
}
