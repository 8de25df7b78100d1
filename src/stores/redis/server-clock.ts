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
