/* global jest, test */
require("./timer-cases.cjs")(test, {
  fake: () => jest.useFakeTimers(),
  tick: (ms) => jest.advanceTimersByTime(ms),
  set: (time) => jest.setSystemTime(time),
  restore: () => jest.useRealTimers(),
});
