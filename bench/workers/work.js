export const job = JSON.parse(process.argv[2]);

export const WINDOW_MS = 3_600_000;

/** A new string each time, as a server has. */
export const addressOf = (n, network = 10) => `${network}.${n >> 16}.${(n >> 8) & 255}.${n & 255}`;

/** Each pass meets every key once, in an order of its own. */
const STRIDES = [1, 617, 839, 383, 941, 223, 739];
export const keyAt = (call, keys) => ((call % keys) * STRIDES[Math.floor(call / keys) % STRIDES.length]) % keys;

export function expectAdmitted(admitted, expected) {
  if (admitted !== expected)
    throw new Error(`${job.contender} admitted ${admitted}, and should have admitted ${expected}.`);
}

export function finish(figures) {
  process.stdout.write(JSON.stringify(figures), () => process.exit());
}
