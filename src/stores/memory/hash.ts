/** The low half is never 0. */
export interface Hash {
  readonly low: number;
  readonly high: number;
}

let secret: Int32Array | undefined;

/**
 * A keyed 64-bit hash with the rounds of HalfSipHash-1-3, over UTF-16 code units. The store keeps
 * this in place of the key, so nobody outside may be able to make two keys collide.
 */
export function hashOf(key: string): Hash {
  // Drawn on first use, since workerd gives no randomness while modules load.
  secret ??= crypto.getRandomValues(new Int32Array(2));
  let v0 = secret[0]!;
  let v1 = secret[1]! ^ 0xee;
  let v2 = v0 ^ 0x6c796765;
  let v3 = secret[1]! ^ 0x74656462;

  let low = 0;
  const length = key.length;
  const pairs = length >> 1;
  // One round for each pair of units, one for the tail and length, then three for each half of the result.
  for (let round = 0; round < pairs + 7; round++) {
    let word = 0;
    if (round < pairs) {
      word = key.charCodeAt(2 * round) | (key.charCodeAt(2 * round + 1) << 16);
    } else if (round === pairs) {
      word = (length << 16) | (length & 1 ? key.charCodeAt(length - 1) : 0);
    } else if (round === pairs + 1) {
      v2 ^= 0xee;
    } else if (round === pairs + 4) {
      low = v1 ^ v3 || 1;
      v1 ^= 0xdd;
    }
    v3 ^= word;
    v0 = (v0 + v1) | 0;
    v1 = ((v1 << 5) | (v1 >>> 27)) ^ v0;
    v0 = (v0 << 16) | (v0 >>> 16);
    v2 = (v2 + v3) | 0;
    v3 = ((v3 << 8) | (v3 >>> 24)) ^ v2;
    v0 = (v0 + v3) | 0;
    v3 = ((v3 << 7) | (v3 >>> 25)) ^ v0;
    v2 = (v2 + v1) | 0;
    v1 = ((v1 << 13) | (v1 >>> 19)) ^ v2;
    v2 = (v2 << 16) | (v2 >>> 16);
    v0 ^= word;
  }
  return { low, high: v1 ^ v3 };
}
