import { idOf } from "../../budget/claim.js";
import type { RuleClaim } from "../claims.js";
import type { Guest } from "./guest.js";

const MAX_FOR_A_KEY = 1000;
const MAX_IN_ALL = 10_000;
const MAX_BYTES = 256 * 2 ** 20;

/** Bounds the HTTP requests that are held. Calls by hand have no bound. */
export class HeldRequests {
  /** Each request, with the budget that first held it up. */
  private readonly held = new Map<Guest, string>();
  private bytes = 0;
  /** By that budget. A client may spread its requests over many lines, by its other keys. */
  private readonly counts = new Map<string, number>();

  /** Whether there is no room for a guest who would join a line of `lineSize`, to wait for `heldBy`. */
  isFullFor({ patience: { request } }: Guest, heldBy: readonly RuleClaim[], lineSize: number): boolean {
    if (!request) return false;
    if (this.held.size >= MAX_IN_ALL || lineSize >= MAX_FOR_A_KEY) return true;
    if (request.bodyBytes > 0 && this.bytes + request.bodyBytes > MAX_BYTES) return true;
    // A budget that all share is no one client's, and one client's flood must not use up the room to wait for it.
    return heldBy.some((claim) => claim.rule.key.length > 0 && (this.counts.get(idOf(claim)) ?? 0) >= MAX_FOR_A_KEY);
  }

  add(guest: Guest, heldBy: RuleClaim | undefined): void {
    const { request } = guest.patience;
    if (!request) return;
    const id = heldBy ? idOf(heldBy) : "";
    this.held.set(guest, id);
    this.bytes += request.bodyBytes;
    this.counts.set(id, (this.counts.get(id) ?? 0) + 1);
  }

  remove(guest: Guest): void {
    const id = this.held.get(guest);
    if (id === undefined) return;
    this.held.delete(guest);
    this.bytes -= guest.patience.request!.bodyBytes;
    const count = this.counts.get(id)! - 1;
    if (count > 0) this.counts.set(id, count);
    else this.counts.delete(id);
  }
}
