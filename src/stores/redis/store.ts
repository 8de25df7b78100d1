import { checkOptionNames, TidegateError } from "../../errors.js";
import type { Eventually } from "../../runtime.js";
import {
  type Claim,
  type Clock,
  isGranted,
  type Settlement,
  type Store,
  type StoredRule,
  type StoreHost,
  type Verdict,
} from "../contract.js";
import { takeAcrossLanes } from "./across-lanes.js";
import { Code, type RedisVerdict } from "./batch.js";
import { checkTarget, type RedisClient } from "./connection.js";
import { Fallback } from "./fallback.js";
import { KeyNames } from "./keys.js";
import { Leases } from "./leases.js";
import { Link } from "./link.js";
import { RedisLockoutIndex } from "./lockout-index.js";
import { RecentDenials } from "./recent-denials.js";

export interface RedisStoreOptions {
  /** Starts every key. Default `tidegate:`. */
  prefix?: string | undefined;
  /** How many milliseconds a request waits for a silent Redis. Default 250. */
  timeout?: number | undefined;
  /** Keys the digests, so that nobody who reads Redis can test guesses against them. The same on every instance. */
  secret?: string | undefined;
}

class RedisStore implements Store {
  readonly synchronous = false;
  readonly lockouts = new RedisLockoutIndex(() => this.link);
  private readonly hosts = new Set<StoreHost>();
  private readonly fallback = new Fallback();
  private readonly denials = new RecentDenials();
  /** Made by the first `attach`, so that rules which fail to load leave no connection open. */
  private link!: Link;
  private leases!: Leases;

  constructor(
    private readonly target: string | RedisClient,
    private readonly names: KeyNames,
    private readonly timeoutMs: number,
  ) {}

  attach(host: StoreHost): void {
    if (this.hosts.size === 0) {
      const emit: StoreHost["emit"] = (name, event) => {
        for (const each of this.hosts) each.emit(name, event);
      };
      this.link = new Link(this.target, this.names, this.timeoutMs, emit, () => {
        this.leases.renewAll();
      });
      this.leases = new Leases(this.link, this.fallback.local);
    }
    this.hosts.add(host);
    this.fallback.local.attach(host);
    this.fallback.keepOnly(this.hosts);
    this.denials.dropAll();
  }

  async detach(host: StoreHost): Promise<void> {
    this.hosts.delete(host);
    this.fallback.local.detach(host);
    this.fallback.keepOnly(this.hosts);
    if (this.hosts.size > 0) return;
    this.leases.releaseAll();
    await this.link.close();
  }

  take(claims: readonly Claim[], clock: Clock, trial: boolean): Eventually<Verdict[]> {
    const sentAt = performance.now();
    return (trial ? undefined : this.denials.repeat(claims, sentAt)) ?? this.ask(claims, clock, trial, sentAt);
  }

  private ask(claims: readonly Claim[], clock: Clock, trial: boolean, sentAt: number): Promise<Verdict[]> {
    const { link } = this;
    const { epoch } = this.denials;
    const digests: string[] = [];
    let lanesDiffer = false;
    for (let i = 0; i < claims.length; i++) {
      const { key } = claims[i]!;
      digests.push(i > 0 && key === claims[i - 1]!.key ? digests[i - 1]! : this.names.digest(key));
      lanesDiffer ||= i > 0 && link.laneOf(digests[i]!) !== link.laneOf(digests[0]!);
    }

    const fallBack = (some: readonly Claim[], onTrial: boolean): Verdict[] => {
      if (link.setUpError) throw link.setUpError;
      return this.fallback.take(some, clock, onTrial);
    };
    const conclude = (verdicts: Verdict[] = fallBack(claims, trial)): Verdict[] => {
      if (!trial) this.record(claims, digests, verdicts, clock, epoch === this.denials.epoch ? sentAt : undefined);
      return verdicts;
    };
    if (lanesDiffer) return takeAcrossLanes(link, claims, digests, trial, fallBack).then(conclude);
    return new Promise<Verdict[] | undefined>((resolve) => {
      link.send(trial ? Code.trial : Code.take, claims, digests, resolve);
    }).then(conclude);
  }

  async settle(settlement: Settlement, clock: Clock): Promise<number> {
    const { claim, verdict, cost, effect } = settlement;
    if (verdict.fallback) return verdict.fallback === "local" ? this.fallback.local.settle(settlement, clock) : 0;
    this.leases.forget(verdict);
    // Redis marks a denial that a held charge could lift. It cannot foresee that a later mount gives one back.
    if (!claim.held) this.denials.dropAll();
    const refund = effect === "clear" ? Infinity : claim.cost - (claim.rule.algorithm === "concurrency" ? 0 : cost);
    if (refund > 0) this.fallback.observeRefund(claim, refund, clock);
    const after = await this.link.call(Code.settle, claim, this.names.digest(claim.key), [
      verdict.receipt,
      verdict.at,
      cost,
      effect,
    ]);
    const lockedForMs = after?.receipt ?? 0;
    if (after && this.hosts.size > 0) this.fallback.observe({ ...claim, cost: 1 }, { ...after, lockedForMs }, clock);
    // A lockout or a higher cost makes a wait longer than one that is being repeated.
    if (lockedForMs > 0 || cost > claim.cost) this.denials.dropAll();
    return lockedForMs;
  }

  async reset(rule: StoredRule, key: string, clock: Clock): Promise<boolean> {
    const hadAny = await this.resetInRedis(rule, this.names.digest(key));
    const knownHere = this.fallback.reset(rule, key, clock);
    return hadAny ?? knownHere;
  }

  fingerprint(text: string): string {
    return this.names.digest(text);
  }

  async resetFingerprint(rule: StoredRule, digest: string): Promise<boolean> {
    return (await this.resetInRedis(rule, digest)) ?? false;
  }

  peekFingerprint(claim: Claim): Promise<Verdict | undefined> {
    return this.link.call(Code.trial, claim, claim.key);
  }

  keysHeld(rule: StoredRule): number {
    return this.fallback.local.keysHeld(rule);
  }

  private async resetInRedis(rule: StoredRule, digest: string): Promise<boolean | undefined> {
    this.denials.dropAll();
    const result = await this.link.call(
      Code.reset,
      { rule, key: "", cost: 0, limit: 0, capacity: 0, held: false },
      digest,
    );
    if (this.link.setUpError) throw this.link.setUpError;
    return result ? result.receipt === 1 : undefined;
  }

  /** `sentAt` is unset if the verdicts may be from before a reset or update. */
  private record(
    claims: readonly Claim[],
    digests: readonly string[],
    verdicts: readonly RedisVerdict[],
    clock: Clock,
    sentAt: number | undefined,
  ): void {
    for (let i = 0; i < claims.length; i++) {
      const claim = claims[i]!;
      const verdict = verdicts[i]!;
      if (verdict.fallback) continue;
      this.fallback.observe(claim, verdict, clock);
      if (verdict.receipt > 0 && claim.rule.algorithm === "concurrency")
        this.leases.hold(claim, digests[i]!, verdict, clock);
    }
    if (sentAt !== undefined && !isGranted(claims, verdicts)) this.denials.remember(claims, verdicts, sentAt);
  }
}

/** Shares counts through Redis or Valkey. A client that you pass is used as it is, and never closed. */
export function redisStore(urlOrClient: string | RedisClient, options: RedisStoreOptions = {}): Store {
  checkTarget(urlOrClient);
  checkOptionNames("redisStore", options, ["prefix", "timeout", "secret"]);
  const { prefix = "tidegate:", timeout = 250, secret } = options;
  const refuse = (message: string): never => {
    throw new TidegateError("TG_BAD_OPTION", message);
  };
  if (typeof prefix !== "string" || /[{}]/.test(prefix))
    refuse('"prefix" must be text without braces, which would put every key in one Cluster slot.');
  if (!Number.isInteger(timeout) || timeout < 1 || timeout > 60_000)
    refuse('"timeout" must be whole milliseconds from 1 to 60000.');
  if (secret !== undefined && (typeof secret !== "string" || secret === ""))
    refuse('"secret" must be text that is not empty.');
  return new RedisStore(urlOrClient, new KeyNames(prefix, secret), timeout);
}
