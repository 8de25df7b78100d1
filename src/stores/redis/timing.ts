import type { Timer } from "../../runtime.js";

/** The server's time as seen from here. It errs early, so a deadline on it is never later than meant. */
export class ServerClock {
  private offset = -Infinity;

  now(): number {
    return Math.floor(performance.now() + this.offset);
  }

  /** The server read its clock at some moment between `sentAt` and now. */
  observe(serverTime: number, sentAt: number): void {
    const least = serverTime - performance.now();
    const most = serverTime + 1 - sentAt;
    if (this.offset < least || this.offset > most) this.offset = least;
  }
}

/** Counts time in ticks of the event loop, so that a stall here is not blamed on Redis. */
export class AwakeClock {
  elapsed = 0;
  private timer: Timer | undefined;

  /** `onTick` returns whether to go on ticking. */
  constructor(
    private readonly tickMs: number,
    private readonly onTick: () => boolean,
  ) {}

  start(): void {
    if (this.timer) return;
    const since = performance.now();
    this.timer = setTimeout(() => {
      this.timer = undefined;
      this.elapsed += Math.min(performance.now() - since, 2 * this.tickMs);
      if (this.onTick()) this.start();
    }, this.tickMs);
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }
}
