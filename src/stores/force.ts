import { TidegateError } from "../errors.js";

/** A test that is pointed at the wrong server must not free every client of a live service. */
export function checkForce(storeName: string, force: boolean): void {
  if (force) return;
  throw new TidegateError(
    "TG_CANNOT_CLEAR",
    `clear() would forget the counts and lockouts of every instance that shares this ${storeName}, and it may be a live one. If that is meant, call clear({ force: true }).`,
  );
}
