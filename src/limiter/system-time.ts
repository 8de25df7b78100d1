import { fakeStopwatch, isFake } from "./fake-time.js";

/** Steady time, for as long as these two globals stay in place. */
interface TimeSource {
  readonly date: DateConstructor;
  readonly timer: typeof performance;
  readonly isFake: boolean;
  now(): number;
  /** The real time since `now` was last read, which a fake time leaves out. */
  unseenMs(): number;
}

// One for all limiters, since those that share a memory store must agree on the time.
let source: TimeSource | undefined;
/** Unset for as long as the time has been fake since this module loaded. */
let realDate = isFake(Date) ? undefined : Date;

// Each source goes on from where the one before it stopped.

function realSource(previous: TimeSource | undefined): TimeSource {
  const timer = performance;
  const start = previous ? previous.unseenMs() + previous.now() : Date.now();
  const origin = start - timer.now();
  realDate = Date;
  return { date: Date, timer, isFake: false, now: () => origin + timer.now(), unseenMs: () => 0 };
}

function fakeSource(previous: TimeSource | undefined): TimeSource {
  const real = realDate ?? Date;
  const stopwatch = fakeStopwatch(Date, real.now());
  const origin = Math.floor(previous?.now() ?? Date.now());
  let readAt = real.now();
  return {
    date: Date,
    timer: performance,
    isFake: true,
    now() {
      readAt = real.now();
      return origin + stopwatch();
    },
    unseenMs: () => (isFake(real) ? 0 : Math.max(0, real.now() - readAt)),
  };
}

/** Real time ignores steps of the wall clock. A test runner's fake time is followed, whenever it comes and goes. */
export function timeSource(): TimeSource {
  if (source?.date !== Date || source.timer !== performance)
    source = isFake(Date) ? fakeSource(source) : realSource(source);
  return source;
}
