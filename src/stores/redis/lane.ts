import { randomBytes } from "node:crypto";
import { backgroundTimeout, type Timer } from "../../runtime.js";
import {
  Code,
  deliver,
  encodeBatch,
  LONG_MEMORY_MS,
  type Operation,
  outlastsOutage,
  type Reply,
  Status,
} from "./batch.js";
import { type Connection, wasRefused } from "./connection.js";
import { BATCH_SCRIPT } from "./script.js";
import { AwakeClock, ServerClock } from "./timing.js";

/** Smaller batches let Redis work on one while the next is being made. */
const OPERATIONS_PER_BATCH = 32;
const KEYS_PER_BATCH = 1000;
const START_UP_GRACE_MS = 3000;
const PROBE_INTERVAL_MS = 1000;
const MAX_PROBE_SENDS = 4;
const SILENT_PROBES_BEFORE_RECYCLING = 5;
/** While Redis keeps answering a backlog, a batch may wait this many timeouts for its turn. */
const BACKLOG_TIMEOUTS = 8;
const MAX_KEPT_OPERATIONS = 10_000;

interface Batch {
  readonly operations: readonly Operation[];
  /** Awake time. */
  readonly since: number;
  sends: number;
}

/** The one change that is safe to make twice. */
function freesSlot({ code, claims }: Operation): boolean {
  return code === Code.settle && claims[0]!.rule.algorithm === "concurrency";
}

export interface LaneOwner {
  readonly connection: Connection;
  readonly timeoutMs: number;
  onUp(lane: Lane): void;
  onDown(lane: Lane, error: Error): void;
}

/** The way to one server, or to one hash tag of a Cluster: its batches, deadline and breaker. */
export class Lane {
  state: "starting" | "up" | "down" | "closed" = "starting";
  private queue: Operation[] = [];
  /** Settles and resets that an outage kept from being sent. */
  private kept: Operation[] = [];
  /** Not a `Set`, whose outgrown tables would keep finished batches from the young collector. */
  private inFlight: Batch[] = [];
  private readonly serverClock = new ServerClock();
  private readonly awake: AwakeClock;
  private readonly idPrefix: string;
  private batchCount = 0;
  private lastProgress = 0;
  private graceEnds: number;
  private flushing = false;
  private silentProbes = 0;
  private probeTimer: Timer | undefined;

  /** `keyPrefix` puts the lane's own keys in its slot. */
  constructor(
    private readonly owner: LaneOwner,
    keyPrefix: string,
  ) {
    this.idPrefix = `${keyPrefix}${randomBytes(9).toString("base64url")}.`;
    this.awake = new AwakeClock(Math.min(25, Math.max(1, owner.timeoutMs / 10)), () => this.check());
    this.graceEnds = Math.max(START_UP_GRACE_MS, owner.timeoutMs);
    this.awake.start();
  }

  get idle(): boolean {
    return this.queue.length === 0 && this.inFlight.length === 0;
  }

  /** Everything that is sent in one turn of the event loop travels together. */
  send(operation: Operation): void {
    if (this.state === "down" || this.state === "closed") {
      this.giveUp(operation);
      return;
    }
    if (this.idle && this.state === "up") this.lastProgress = this.awake.elapsed;
    // A full batch goes at once, so that Redis works on it while the next is made.
    if (this.queue.push(operation) === OPERATIONS_PER_BATCH) this.advance();
    if (this.flushing) return;
    this.flushing = true;
    this.awake.start();
    setImmediate(() => {
      this.flushing = false;
      this.advance();
    });
  }

  /** Does what the state of the connection allows. */
  advance(): void {
    const { ready, lastError } = this.owner.connection;
    if (this.state === "up") {
      if (ready) this.flush();
    } else if (this.state === "starting") {
      if (ready && this.inFlight.length === 0) this.probe();
      else if (!ready && lastError) this.trip(lastError);
    }
  }

  close(): void {
    this.state = "closed";
    this.awake.stop();
    this.abandonAll();
  }

  private flush(): void {
    const { queue } = this;
    this.queue = [];
    for (let start = 0, end = 0; start < queue.length; start = end) {
      for (let keys = 0; end < queue.length && end - start < OPERATIONS_PER_BATCH && keys < KEYS_PER_BATCH; end++) {
        keys += queue[end]!.keys.length;
      }
      this.dispatch({ operations: queue.slice(start, end), since: this.awake.elapsed, sends: 0 });
    }
  }

  private probe(): void {
    this.inFlight = [];
    // Once connected, the grace is over. A Cluster client has yet to connect to this lane's master.
    if (this.state === "starting" && !this.owner.connection.cluster) {
      this.graceEnds = Math.min(this.graceEnds, this.awake.elapsed + this.owner.timeoutMs);
    }
    this.dispatch({ operations: [], since: this.awake.elapsed, sends: 0 });
  }

  private dispatch(batch: Batch): void {
    const { operations } = batch;
    const isProbe = operations.length === 0;
    const keys = [this.idPrefix + (this.batchCount++).toString(36)];
    // A slot that is migrating takes one key and refuses several, so a probe must name two.
    if (isProbe) keys.push(this.idPrefix);
    const serverNow = Math.max(0, this.serverClock.now());
    // A tick short of the timeout, so that a batch we have given up on can no longer run.
    const deadline = serverNow + Math.ceil(0.9 * this.owner.timeoutMs);
    const args = encodeBatch(operations, keys, serverNow, deadline);
    const sentAt = performance.now();
    batch.sends++;
    this.inFlight.push(batch);

    const onReply = (reply: Reply): void => {
      if (this.inFlight.includes(batch)) this.receive(batch, reply, sentAt);
      else if (Number(reply[0]) === Status.late && Number(reply[1]) < deadline + LONG_MEMORY_MS)
        this.sendAgain(operations);
    };
    const onError = (error: unknown): void => {
      if (this.inFlight.includes(batch)) this.trip(error as Error);
      if (wasRefused(error)) this.sendAgain(operations);
    };
    this.owner.connection.run(BATCH_SCRIPT, keys, args, isProbe).then(onReply, onError);
  }

  private receive(batch: Batch, reply: Reply, sentAt: number): void {
    const status = Number(reply[0]);
    if (status === Status.repeated) {
      this.trip(new Error("A reply from Redis was lost"));
      return;
    }
    this.inFlight.splice(this.inFlight.indexOf(batch), 1);
    this.serverClock.observe(Number(reply[1]), sentAt);
    this.lastProgress = this.awake.elapsed;
    if (status === Status.done) {
      if (this.state === "up") deliver(batch.operations, reply);
      else this.recover();
    } else if (this.state === "up" || batch.sends < MAX_PROBE_SENDS) {
      // It did nothing, and we are still waiting: the cause was a stall, a backlog, or not yet knowing the server's time.
      this.graceEnds = Math.max(this.graceEnds, this.awake.elapsed + this.owner.timeoutMs);
      this.dispatch(batch);
    } else {
      this.trip(new Error("Redis is slower than the timeout"));
    }
  }

  /** For a batch that we gave up on, and now know did not run. */
  private sendAgain(operations: readonly Operation[]): void {
    for (const operation of operations) if (outlastsOutage(operation) && !freesSlot(operation)) this.send(operation);
  }

  /** Returns whether there is still something to wait for. */
  private check(): boolean {
    if (this.state !== "starting" && (this.state !== "up" || this.idle)) return false;
    const { timeoutMs } = this.owner;
    const { elapsed } = this.awake;
    const [oldest] = this.inFlight;
    const hasTime =
      this.state === "starting"
        ? elapsed < this.graceEnds
        : elapsed - this.lastProgress < timeoutMs &&
          elapsed - (oldest?.since ?? elapsed) < BACKLOG_TIMEOUTS * timeoutMs;
    if (hasTime) this.advance();
    else this.tripOnSilence();
    return true;
  }

  /** For a call that Redis has not answered, or that could not be sent. */
  tripOnSilence(): void {
    const { ready, lastError } = this.owner.connection;
    if (ready) this.trip(new Error("Redis did not answer in time"));
    else this.trip(lastError ?? new Error("The Redis client is not connected"));
  }

  private trip(error: Error): void {
    if (this.state === "closed") return;
    const wasDown = this.state === "down";
    this.state = "down";
    this.silentProbes = 0;
    this.owner.onDown(this, error);
    if (wasDown) return;
    this.abandonAll();
    this.probeLater();
  }

  private probeLater(): void {
    this.probeTimer = backgroundTimeout(() => {
      const { connection } = this.owner;
      this.probeLater();
      if (!connection.ready && connection.lastError) this.owner.onDown(this, connection.lastError);
      if (++this.silentProbes % SILENT_PROBES_BEFORE_RECYCLING === 0) connection.recycle();
      else if (connection.ready) this.probe();
    }, PROBE_INTERVAL_MS);
  }

  private recover(): void {
    clearTimeout(this.probeTimer);
    this.state = "up";
    const waiting = [...this.kept, ...this.queue];
    this.kept = [];
    this.queue = [];
    this.owner.onUp(this);
    for (const operation of waiting) this.send(operation);
  }

  private abandonAll(): void {
    const { queue } = this;
    const sent = this.inFlight.flatMap((batch) => batch.operations);
    clearTimeout(this.probeTimer);
    this.queue = [];
    this.inFlight = [];
    // What was sent may have run, so it is kept only if it can safely run twice.
    for (const operation of sent) {
      if (freesSlot(operation)) this.giveUp(operation);
      else operation.done();
    }
    for (const operation of queue) this.giveUp(operation);
  }

  private giveUp(operation: Operation): void {
    if (outlastsOutage(operation) && this.kept.length < MAX_KEPT_OPERATIONS) this.kept.push(operation);
    operation.done();
  }
}
