import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { watchShared } from "../../limiter/waiting/signals.js";
import type { Watch } from "../../limiter/waiting/waiter.js";
import { MAX_UNREAD_BYTES } from "./incoming.js";

/** Node 20 buffers only 16 KiB. Asking for more than there is widens the buffer, and takes nothing from it. */
function makeRoomForBody(message: IncomingMessage): void {
  const length = Number(message.headers["content-length"]);
  if (!message.complete && length >= message.readableHighWaterMark && length <= MAX_UNREAD_BYTES)
    message.read(MAX_UNREAD_BYTES + 1);
}

/** Ends a wait when the client hangs up, or when Node stops reading from it, since a hang-up would then go unseen. */
export function watchRequest(message: IncomingMessage): Watch {
  return (stop) => {
    const { socket } = message;
    makeRoomForBody(message);
    const denyIfPaused = (deny: typeof stop): void => {
      // Node pauses for a moment even when the rest of a request is at hand.
      setImmediate(() => {
        if (socket.readableFlowing === false) deny("denied");
      });
    };
    if (socket.destroyed || socket.readableEnded) stop("left");
    else if (socket.readableFlowing === false) denyIfPaused(stop);
    // Serverless platforms make up a socket that has no events.
    if (!("on" in (socket as object))) return () => undefined;
    return watchShared(socket, stop, (stopAll) => {
      const leave = (): void => {
        stopAll("left");
      };
      const onPause = (): void => {
        denyIfPaused(stopAll);
      };
      socket.on("end", leave).on("close", leave).on("pause", onPause);
      return () => socket.off("end", leave).off("close", leave).off("pause", onPause);
    });
  };
}

/** An HTTP/2 reset is seen whatever is unread. */
export function watchStream(stream: Duplex): Watch {
  return (stop) => {
    const leave = (): void => {
      stop("left");
    };
    if (stream.destroyed) leave();
    stream.once("close", leave);
    return () => stream.off("close", leave);
  };
}
