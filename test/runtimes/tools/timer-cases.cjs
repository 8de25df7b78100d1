// What must hold under every runner's fake timers. `timers` has its `fake`, `tick`, `set` and `restore`.
const assert = require("node:assert/strict");
const { createLimiter } = require("../../../dist/index.cjs");

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;

module.exports = function timerCases(register, { fake, tick, set, restore }) {
  const test = (name, check) =>
    register(name, async () => {
      try {
        await check();
      } finally {
        restore();
      }
    });
  const asker = (rule) => {
    const limiter = createLimiter({ rules: { r: { limit: 1, ...rule } } });
    return (key = "k") => limiter.consumeSync("r", key);
  };
  const admitsOne = (ask, key) => assert.deepEqual([ask(key).allowed, ask(key).allowed], [true, false]);

  test("a limiter made under fake time limits, and tells the exact wait", () => {
    fake();
    const ask = asker({ algorithm: "fixed-window", window: "1m" });
    assert.equal(ask().resetMs, MINUTE);
    tick(MINUTE - 1);
    assert.equal(ask().retryAfterMs, 1);
    tick(1);
    admitsOne(ask);
  });

  for (const algorithm of ["fixed-window", "sliding-window", "token-bucket"])
    for (const [how, pass] of Object.entries({ ticked: tick, set: (ms) => set(Date.now() + ms) }))
      test(`a ${algorithm} made before follows time that is ${how}, and then real time`, () => {
        const ask = asker({ algorithm, window: "1m" });
        admitsOne(ask);
        for (let round = 0; round < 2; round++) {
          fake();
          pass(2 * MINUTE);
          admitsOne(ask);
          pass(2 * MINUTE);
          admitsOne(ask);
          restore();
          assert.equal(ask().allowed, false);
          assert.ok(ask().retryAfterMs < 2 * MINUTE);
        }
      });

  test("faking the time, or setting it back, frees nobody", () => {
    const ask = asker({ window: "1m" });
    admitsOne(ask);
    fake();
    assert.equal(ask().allowed, false);
    set(Date.now() + DAY);
    admitsOne(ask);
    set(Date.now() - DAY);
    assert.equal(ask().allowed, false);
    tick(2 * MINUTE);
    admitsOne(ask);
  });

  test("a calendar follows the fake date, also one in the past", () => {
    const ask = asker({ algorithm: "calendar", period: "day" });
    admitsOne(ask, "earlier");
    fake();
    set(Date.parse("2020-05-05T23:59:00Z"));
    assert.equal(ask().resetMs, MINUTE);
    tick(MINUTE);
    admitsOne(ask);
  });

  test("windows pass by themselves once real time is back", async () => {
    fake();
    const ask = asker({ algorithm: "fixed-window", window: "50ms" });
    tick(DAY);
    admitsOne(ask);
    restore();
    await new Promise((resolve) => setTimeout(resolve, 100));
    assert.equal(ask().allowed, true);
  });
};
