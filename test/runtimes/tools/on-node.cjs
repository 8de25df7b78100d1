const { mock, test } = require("node:test");

require("./timer-cases.cjs")(test, {
  fake: () => mock.timers.enable(),
  tick: (ms) => mock.timers.tick(ms),
  set: (time) => mock.timers.setTime(time),
  restore: () => mock.timers.reset(),
});
