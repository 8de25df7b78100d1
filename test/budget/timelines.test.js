import { expect, test } from "vitest";
import { timelines } from "../support/cases.js";
import { START, testLimiter } from "../support/limiter.js";

test.for(timelines)("$name", ({ rule, steps }) => {
  const { limiter, time } = testLimiter({ rules: { rule } });
  for (const [at, cost, allowed, remaining, retryAfterMs] of steps) {
    time.now = START + at;
    const expected = { allowed, remaining, retryAfterMs: retryAfterMs ?? Infinity };
    expect(limiter.consumeSync("rule", "key", { cost }), `at ${at}`).toMatchObject(expected);
  }
});

test.for([
  ["a day of 23 hours", "day", "America/New_York", "2027-03-14T05:00:00Z", "2027-03-15T04:00:00Z"],
  ["a day of 25 hours", "day", "America/New_York", "2027-11-07T04:00:00Z", "2027-11-08T05:00:00Z"],
  ["a midnight that does not exist", "day", "America/Santiago", "2027-09-04T12:00:00Z", "2027-09-05T04:00:00Z"],
  ["a midnight that comes twice", "day", "America/Havana", "2027-11-06T12:00:00Z", "2027-11-07T04:00:00Z"],
  ["an offset of 5:45", "day", "Asia/Kathmandu", "2027-06-01T00:00:00Z", "2027-06-01T18:15:00Z"],
  ["the eve of a leap day", "day", "UTC", "2028-02-28T10:00:00Z", "2028-02-29T00:00:00Z"],
  ["a leap February", "month", "UTC", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"],
  ["a month with a clock change", "month", "Europe/Berlin", "2027-03-01T00:00:00Z", "2027-03-31T22:00:00Z"],
  ["December", "month", "Asia/Shanghai", "2027-11-30T16:00:00Z", "2027-12-31T16:00:00Z"],
  ["a week, from Sunday", "week", "UTC", "2027-01-03T23:00:00Z", "2027-01-04T00:00:00Z"],
  ["a week, from Monday", "week", "Asia/Shanghai", "2027-01-03T16:00:00Z", "2027-01-10T16:00:00Z"],
])("a calendar quota ends rightly across %s", ([, period, timeZone, from, end]) => {
  const { limiter, time } = testLimiter({ rules: { quota: { algorithm: "calendar", limit: 1, period, timeZone } } });
  time.now = Date.parse(from);
  expect(limiter.consumeSync("quota", "key").resetMs).toBe(Date.parse(end) - Date.parse(from));
  time.now = Date.parse(end) - 1;
  expect(limiter.consumeSync("quota", "key")).toMatchObject({ allowed: false, retryAfterMs: 1 });
  time.now += 1;
  expect(limiter.consumeSync("quota", "key").allowed).toBe(true);
});
