/** The marks that test runners leave on the `Date` that they put in place of the real one. */
type MarkedDate = DateConstructor & {
  /** Jest, Vitest and Sinon. */
  readonly clock?: { readonly performance?: { now(): number } };
  /** `node:test`. */
  readonly isMock?: boolean;
};

/** `node:test` starts its time at 0 by default, so a date this early is the time that it has ticked. */
const EARLY_MS = 365 * 86_400_000;

/** By its marks, since frameworks and polyfills replace `Date` in production too. Vitest has a `MockDate` as well. */
export function isFake(date: MarkedDate): boolean {
  return date.clock !== undefined || date.isMock === true || date.name === "MockDate";
}

function tickedOn(date: MarkedDate): number {
  return date.clock?.performance?.now() ?? (date.now() < EARLY_MS ? date.now() : 0);
}

/** Gives how far a test has moved its time on from the date `since`, by ticks or by setting it. A step back is none. */
export function fakeStopwatch(date: MarkedDate, since: number): () => number {
  let last = { date: since, ticked: 0 };
  let elapsedMs = 0;
  return () => {
    const reading = { date: date.now(), ticked: tickedOn(date) };
    elapsedMs += Math.max(0, reading.date - last.date, reading.ticked - last.ticked);
    last = reading;
    return elapsedMs;
  };
}
