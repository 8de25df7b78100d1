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

/** Gives a function that makes `count` calls over the keys of a network, and resolves to how many were admitted. */
export const runnerOf = (ask, keys, inFlight) => async (count, network) => {
  let call = 0;
  let admitted = 0;
  const worker = async () => {
    while (call < count) if (await ask(addressOf(keyAt(call++, keys), network))) admitted++;
  };
  await Promise.all(Array.from({ length: inFlight }, worker));
  return admitted;
};

/** Warms up, times `job.calls` calls that must all be admitted, and checks that the limit then holds. */
export async function finishWithSpeedOf(ask) {
  const { keys, calls, inFlight } = job;
  const run = runnerOf(ask, keys, inFlight);
  await run(calls / 4, 11);
  const start = performance.now();
  expectAdmitted(await run(calls, 10), calls);
  const perSecond = (calls * 1000) / (performance.now() - start);
  expectAdmitted(await run(100, 10), 0);
  finish({ perSecond });
}
