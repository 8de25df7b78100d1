import { setTimeout as sleep } from "node:timers/promises";
import { asError, messageOf } from "../../errors.js";
import type { Driver } from "./clients/driver.js";
import { failureOf, NO_SUCH_DATABASE } from "./failures.js";
import type { Reply, Script } from "./script.js";

const READY_POLL_MS = 2;

/** Some errors only gather others: one for each of a host's addresses, or for each node of a Cluster. */
function causeOf(error: Error & { lastNodeError?: unknown }): Error {
  return asError(error instanceof AggregateError ? (error.errors[0] ?? error) : (error.lastNodeError ?? error));
}

/** Runs scripts on a client, and knows whether it is ready, and why not. */
export class Connection {
  /** Why the client is not ready, if it has said. */
  private lastError: NodeJS.ErrnoException | undefined;
  private isClosed = false;

  constructor(
    private driver: Driver,
    private readonly onChange: () => void,
  ) {
    this.listen();
  }

  get isCluster(): boolean {
    return this.driver.isCluster;
  }

  get sendsOnce(): boolean {
    return this.driver.sendsOnce === true;
  }

  get ready(): boolean {
    // ioredis goes on in database 0 when it cannot select the one it was given.
    if (this.driver.isOwn && this.lastError && NO_SUCH_DATABASE.test(this.lastError.message)) return false;
    return this.driver.isReady();
  }

  /** Set while the client is known to have failed to connect again, as against merely having lost its connection. */
  get refusal(): Error | undefined {
    const { lastError } = this;
    const isRefused = lastError && !this.ready && ["connect", "getaddrinfo"].includes(lastError.syscall ?? "");
    return isRefused ? failureOf(lastError, false) : undefined;
  }

  /** Rejects as soon as the client says why it is not. */
  async whenReady(signal: AbortSignal): Promise<void> {
    while (!this.ready) {
      if (this.lastError) throw failureOf(this.lastError, false);
      // Not every client says when it is ready.
      await sleep(READY_POLL_MS, undefined, { signal });
    }
  }

  /** Sends the source if asked, or if the server lacks it, which reaches the right node of a Cluster too. */
  run({ sha, source }: Script, keys: string[], args: string[], withSource: boolean): Promise<Reply> {
    if (withSource) return this.driver.evaluate("eval", source, keys, args);
    return this.driver.evaluate("evalsha", sha, keys, args).catch((error: unknown) => {
      if (messageOf(error).includes("NOSCRIPT")) return this.driver.evaluate("eval", source, keys, args);
      throw error;
    });
  }

  findMaster(key: string): void {
    this.driver.findMaster?.(key);
  }

  /** Trades a connection of our own to one node for one to its whole Cluster, if it can. */
  async joinCluster(): Promise<void> {
    const node = this.driver;
    const cluster = await node.wholeCluster?.();
    if (!cluster) return;
    const isWanted = this.driver === node && !this.isClosed;
    this.release(isWanted ? node : cluster);
    if (!isWanted) return;
    this.driver = cluster;
    this.listen();
  }

  close(): void {
    this.isClosed = true;
    this.release(this.driver);
  }

  private listen(): void {
    const { driver } = this;
    this.lastError = driver.isReconnecting?.() ? new Error("The client is reconnecting") : undefined;
    driver.events.on("error", this.onError);
    driver.events.on("connect", this.onConnect);
    driver.events.on("ready", this.onReady);
  }

  private release(driver: Driver): void {
    driver.events.off("error", this.onError);
    driver.events.off("connect", this.onConnect);
    driver.events.off("ready", this.onReady);
    if (driver.isOwn) driver.events.on("error", () => undefined);
    driver.close?.();
  }

  private readonly onError = (error: Error): void => {
    this.lastError = causeOf(asError(error));
    this.onChange();
  };

  /** A server that accepts a socket and then says nothing must count as silent, not as the last failure. */
  private readonly onConnect = (): void => {
    this.lastError = undefined;
    this.onChange();
  };

  private readonly onReady = (): void => {
    if (this.ready) this.lastError = undefined;
    this.onChange();
  };
}
