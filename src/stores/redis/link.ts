import { setTimeout as sleep } from "node:timers/promises";
import type { TidegateError } from "../../errors.js";
import type { Claim, StoreHost } from "../contract.js";
import { Code, type Operation, readVerdicts, type RedisVerdict } from "./batch.js";
import { Connection, type RedisClient, setUpErrorFor } from "./connection.js";
import { type KeyNames, TAGS, tagOf } from "./keys.js";
import { Lane, type LaneOwner } from "./lane.js";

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
  take(
    claims: readonly Claim[],
    digests: readonly string[],
    trial: boolean,
    then: (verdicts?: RedisVerdict[]) => void,
  ): void {
    this.laneOf(digests[0]!).send({
      code: trial ? Code.trial : Code.take,
      claims,
      keys: claims.map((claim, i) => this.names.state(claim.rule, digests[i]!)),
      done: (reply, at) => {
        then(readVerdicts(reply, at, claims.length));
      },
      failed: then,
    });
  }

  call(
    code: Operation["code"],
    claim: Claim,
    digest: string,
    extra: Operation["extra"] = [],
  ): Promise<number | undefined> {
    return new Promise((resolve) => {
      const done: Operation["done"] = (reply, at) => {
        resolve(Number(reply[at]));
      };
      this.laneOf(digest).send({
        code,
        claims: [claim],
        keys: [this.names.state(claim.rule, digest)],
        extra,
        done,
        failed: resolve as () => void,
      });
    });
  }

  onUp(lane: Lane): void {
    this.hasWorked = true;
    this.setUpError = undefined;
    if (!this.lanesDown.delete(lane)) return;
    this.onRecovery();
    if (this.lanesDown.size === 0) this.emit("storeUp", { downForMs: Math.round(performance.now() - this.downSince) });
  }

  onDown(lane: Lane, error: Error): void {
    const setUpError = setUpErrorFor(error);
    if (!this.hasWorked) this.setUpError = setUpError ?? this.setUpError;
    const first = this.lanesDown.size === 0;
    this.lanesDown.add(lane);
    if (!first) return;
    this.downSince = performance.now();
    this.emit("storeDown", { error: setUpError ?? new Error(error.message) });
  }

  /** Lets what was sent finish first, which each lane's own deadline bounds. */
  async close(): Promise<void> {
    while (this.lanes.some((lane) => !lane.idle && lane.state !== "down")) await sleep(2);
    for (const lane of this.lanes) lane.close();
    this.connection.close();
  }
}
