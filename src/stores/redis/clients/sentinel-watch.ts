import type { Redis } from "ioredis";

/** For our own connections through Sentinels, so that one which is frozen or gone is passed over. */
export const SENTINEL_PATIENCE = {
  sentinelCommandTimeout: 1000,
  sentinelReconnectStrategy: (): number => 1000,
} as const;

const peerOf = ({ stream }: Redis): string => `${stream.remoteAddress}:${stream.remotePort}`;
const hasSocket = ({ status }: Redis): boolean => status === "connect" || status === "ready";

/**
 * On its defaults, ioredis stays with a deposed master for as long as the socket is open. This keeps a second
 * connection, which follows the Sentinels, and has the user's client reconnect when that one arrives somewhere else.
 * It lives only while the user's socket does, so it keeps no process alive.
 */
export class SentinelWatch {
  private scout: Redis | undefined;

  constructor(private readonly client: Redis) {
    client.on("connect", this.start).on("close", this.stop);
    if (hasSocket(client)) this.start();
  }

  /** In case the news of a failover was missed. */
  readonly askAgain = (): void => {
    if (this.scout && hasSocket(this.scout)) this.scout.disconnect(true);
  };

  readonly close = (): void => {
    this.client.off("connect", this.start).off("close", this.stop);
    this.stop();
  };

  private readonly start = (): void => {
    const { client } = this;
    this.stop();
    const scout = client.duplicate({
      ...SENTINEL_PATIENCE,
      failoverDetector: true,
      lazyConnect: false,
      enableReadyCheck: false,
      disconnectTimeout: 0,
      retryStrategy: () => 100,
    });
    this.scout = scout.on("error", () => undefined);
    scout.on("ready", () => {
      if (hasSocket(client) && peerOf(client) !== peerOf(scout)) client.disconnect(true);
    });
  };

  private readonly stop = (): void => {
    this.scout?.disconnect();
    this.scout = undefined;
  };
}
