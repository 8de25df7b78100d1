import { randomBytes } from "node:crypto";
import { backgroundTimeout, type Timer } from "../../runtime.js";
import { Code, encodeBatch, isTake, type Operation, type Reply, resultLength, Status } from "./batch.js";
import type { Connection } from "./connection.js";
import { BATCH_SCRIPT } from "./script.js";
import { AwakeClock, ServerClock } from "./timing.js";

/** Smaller batches let Redis work on one while the next is being made. */
const OPERATIONS_PER_BATCH = 32;
const KEYS_PER_BATCH = 1000;
const START_UP_GRACE_MS = 3000;
const PROBE_INTERVAL_MS = 1000;
const SILENT_PROBES_BEFORE_RECYCLING = 5;
/** While Redis keeps answering a backlog, a batch may wait this many timeouts for its turn. */
const BACKLOG_TIMEOUTS = 8;
const MAX_KEPT_OPERATIONS = 10_000;

interface Batch {
  readonly operations: readonly Operation[];
  /** Awake time. */
  readonly since: number;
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
  private readonly inFlight = new Set<Batch>();
  private readonly serverClock = new ServerClock();
  private readonly awake: AwakeClock;
  private readonly idPrefix: string;
  private batchCount = 0;
  private lastProgress = 0;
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
    this.awake.start();
  }

  get idle(): boolean {
    return this.queue.length === 0 && this.inFlight.size === 0;
  }

  /** Everything that is sent in one turn of the event loop travels together. */
  send(operation: Operation): void {
    if (this.state === "down" || this.state === "closed") {
      this.giveUp(operation);
      return;
    }
    if (this.idle && this.state === "up") this.lastProgress = this.awake.elapsed;
    this.queue.push(operation);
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
      if (ready && this.inFlight.size === 0) this.probe();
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
      this.dispatch({ operations: queue.slice(start, end), since: this.awake.elapsed });
    }
  }

  /** An empty batch. It names two keys, since a slot that is migrating takes one and refuses several. */
  private probe(): void {
    this.inFlight.clear();
    if (this.state === "starting" && !this.owner.connection.cluster)
      this.lastProgress = this.awake.elapsed + this.owner.timeoutMs - START_UP_GRACE_MS;
    this.dispatch({ operations: [], since: this.awake.elapsed }, [this.idPrefix]);
  }

  private dispatch(batch: Batch, probeKeys: string[] = []): void {
    const keys = [this.idPrefix + (this.batchCount++).toString(36), ...probeKeys];
    const serverNow = Math.max(0, this.serverClock.now());
    // A little short of the timeout, so that a batch we have given up on can no longer run.
    const args = encodeBatch(batch.operations, keys, serverNow, serverNow + Math.ceil(0.8 * this.owner.timeoutMs));
    const sentAt = performance.now();
    this.inFlight.add(batch);
    this.owner.connection.run(BATCH_SCRIPT, keys, args).then(
      (reply) => {
        if (this.inFlight.has(batch)) this.receive(batch, reply as Reply, sentAt);
      },
      (error: unknown) => {
        if (this.inFlight.has(batch)) this.trip(error as Error);
      },
    );
  }

  private receive(batch: Batch, reply: Reply, sentAt: number): void {
    const status = Number(reply[0]);
    if (status === Status.repeated) {
      this.trip(new Error("A reply from Redis was lost"));
      return;
    }
    this.inFlight.delete(batch);
    this.serverClock.observe(Number(reply[1]), sentAt);
    this.lastProgress = this.awake.elapsed;
    if (status === Status.late) {
      // It did nothing, and we are still waiting: the cause was a stall, a backlog, or not yet knowing the server's time.
      this.dispatch(batch, this.state === "up" ? [] : [this.idPrefix]);
    } else if (this.state !== "up") {
      this.recover();
    } else {
      let at = 2;
      for (const operation of batch.operations) {
        operation.done(reply, at);
        at += resultLength(operation);
      }
    }
  }

  /** Returns whether there is still something to wait for. */
  private check(): boolean {
    if (this.state !== "starting" && (this.state !== "up" || this.idle)) return false;
    const { timeoutMs, connection } = this.owner;
    const { elapsed } = this.awake;
    const [oldest] = this.inFlight;
    const allowed = this.state === "starting" ? Math.max(START_UP_GRACE_MS, timeoutMs) : timeoutMs;
    if (elapsed - this.lastProgress < allowed && elapsed - (oldest?.since ?? elapsed) < BACKLOG_TIMEOUTS * allowed)
      this.advance();
    else
      this.trip(
        connection.ready
          ? new Error("Redis did not answer in time")
          : (connection.lastError ?? new Error("The Redis client is not connected")),
      );
    return true;
  }

  private trip(error: Error): void {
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
    const sent = [...this.inFlight].flatMap((batch) => batch.operations);
    clearTimeout(this.probeTimer);
    this.queue = [];
    this.inFlight.clear();
    // What was sent may have run. Only a reset is safe to run twice.
    for (const operation of sent) {
      if (operation.code === Code.reset) this.giveUp(operation);
      else operation.failed();
    }
    for (const operation of queue) this.giveUp(operation);
  }

  private giveUp(operation: Operation): void {
    if (!isTake(operation) && operation.code !== Code.renew && this.kept.length < MAX_KEPT_OPERATIONS)
      this.kept.push(operation);
    operation.failed();
  }
}
