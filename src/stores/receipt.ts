/** A receipt that no other process will pick. It need not be hard to guess. */
export function randomReceipt(): number {
  return 1 + Math.floor(Math.random() * 2 ** 48);
}
