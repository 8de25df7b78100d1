import type { Reply } from "../script.js";

export type ClientEvent = "error" | "connect" | "ready";

export interface Emitter {
  on(event: ClientEvent, listener: (error: Error) => void): unknown;
  off(event: ClientEvent, listener: (error: Error) => void): unknown;
}

/** One face for every client. */
export interface Driver {
  readonly events: Emitter;
  /** Whether it sends each key to the node that has it. */
  readonly isCluster: boolean;
  /** Whether the client is ours, and so runs on our settings. */
  readonly isOwn: boolean;
  /** Set if it is known never to send a command twice, so that a batch needs no id. */
  readonly sendsOnce?: boolean;
  isReady(): boolean;
  /** Whether it lost its connection before we could hear why. */
  isReconnecting?(): boolean;
  evaluate(command: "eval" | "evalsha", script: string, keys: string[], args: string[]): Promise<Reply>;
  /** Has the client look for a key's master again. A frozen server closes no socket, so no client does that unasked. */
  findMaster?(key: string): void;
  /** A driver for the whole Cluster of which this one reaches a node, if one can be had and is needed. */
  wholeCluster?(): Promise<Driver | undefined>;
  /** Closes what we opened, and never the user's client. */
  close?(): void;
}
