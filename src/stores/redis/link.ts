import { setTimeout as sleep } from "node:timers/promises";
import type { TidegateError } from "../../errors.js";
import type { Claim, StoreHost } from "../contract.js";
import type { Operation, RedisVerdict } from "./batch.js";
import { Connection, type RedisClient, setUpErrorFor, withoutArguments } from "./connection.js";
import { type KeyNames, TAGS, tagOf } from "./keys.js";
import { Lane, type LaneOwner } from "./lane.js";

const POLL_MS = 2;

/** A connection and its lanes. A call resolves to `undefined` if Redis did not answer. */
export class Link implements LaneOwner {
  readonly connection: Connection;
  /** Set while Redis refuses a limiter that it has never yet served. Later refusals are outages. */
  setUpError: TidegateError | undefined;
  private readonly lanes: Lane[];
  private readonly lanesDown = new Set<Lane>();
  private hasWorked = false;
  private downSince = 0;

  constructor(
    target: string | RedisClient,
    readonly names: KeyNames,
    readonly timeoutMs: number,
    private readonly emit: StoreHost["emit"],
    private readonly onRecovery: () => void,
  ) {
    const advance = (): void => {
      for (const lane of this.lanes) lane.advance();
    };
    this.connection = new Connection(target, advance);
    this.lanes = (this.connection.cluster ? TAGS : TAGS.slice(0, 1)).map(
      (_, tag) => new Lane(this, names.inTag(tag, "batch:")),
    );
    queueMicrotask(advance);
  }

  laneOf(digest: string): Lane {
    return this.lanes[this.lanes.length > 1 ? tagOf(digest) : 0]!;
  }

  /** All digests must belong to one lane. */
  send(
    code: Operation["code"],
    claims: readonly Claim[],
    digests: readonly string[],
    done: Operation["done"],
    extra?: Operation["extra"],
  ): void {
    const keys = claims.map((claim, i) => this.names.state(claim.rule, digests[i]!));
    this.laneOf(digests[0]!).send({ code, claims, keys, extra, done });
  }

  call(
    code: Operation["code"],
    claim: Claim,
    digest: string,
    extra?: Operation["extra"],
  ): Promise<RedisVerdict | undefined> {
    return new Promise((resolve) => {
      this.send(
        code,
        [claim],
        [digest],
        (verdicts) => {
          resolve(verdicts?.[0]);
        },
        extra,
      );
    });
  }

  /** Waits out the start-up. */
  async firstLane(): Promise<Lane> {
    const lane = this.lanes[0]!;
    while (lane.state === "starting") await sleep(POLL_MS);
    return lane;
  }

  onUp(lane: Lane): void {
    this.hasWorked = true;
    this.setUpError = undefined;
    if (!this.lanesDown.delete(lane)) return;
    this.onRecovery();
    if (this.lanesDown.size === 0) this.emit("storeUp", { downForMs: Math.round(performance.now() - this.downSince) });
  }

  onDown(lane: Lane, cause: Error): void {
    const error = withoutArguments(cause);
    const setUpError = setUpErrorFor(error);
    if (!this.hasWorked) this.setUpError = setUpError ?? this.setUpError;
    const first = this.lanesDown.size === 0;
    this.lanesDown.add(lane);
    if (!first) return;
    this.downSince = performance.now();
    this.emit("storeDown", { error: setUpError ?? error });
  }

  /** Lets what was sent finish first, which each lane's own deadline bounds. */
  async close(): Promise<void> {
    while (this.lanes.some((lane) => !lane.idle && lane.state !== "down")) await sleep(POLL_MS);
    for (const lane of this.lanes) lane.close();
    this.connection.close();
  }
}
