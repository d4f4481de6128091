import { asyncLoop, median, shuffled, untilIdle } from "./measure.js";

// For calls of tens or hundreds of milliseconds, where a few percent matter. A shared machine's speed drifts by more than
// that within seconds, so each time is divided by the peer's in the same round before any median is taken.

export type Call = () => unknown;

/** Long enough for the allocator to settle after the collection that comes before a turn. */
const TURN_MILLISECONDS = 300;
const FEWEST_ROUNDS = 11;

export interface Ratio {
  median: number;
  /** The 95% confidence interval of the median. */
  interval: [low: number, high: number];
}

export interface Comparison {
  rounds: number;
  peerMilliseconds: number;
  /** Each call's time as a multiple of the peer's. */
  ratios: Ratio[];
}

/** Gives the peer and each call a turn in every round, for about this long. */
export async function compareInRounds(peer: Call, calls: readonly Call[], seconds: number): Promise<Comparison> {
  const repeats = Math.max(1, Math.floor(TURN_MILLISECONDS / (await timeTurn(peer, 1))));
  const peerTimes: number[] = [];
  const rivals = calls.map((call) => ({ call, times: [] as number[] }));
  const turns = [{ call: peer, times: peerTimes }, ...rivals];
  const deadline = performance.now() + 1000 * seconds;
  while (peerTimes.length < FEWEST_ROUNDS || performance.now() < deadline) {
    for (const { call, times } of shuffled(turns)) times.push(await timeTurn(call, repeats));
  }
  return {
    rounds: peerTimes.length,
    peerMilliseconds: median(peerTimes),
    ratios: rivals.map(({ times }) => summarize(times.map((time, round) => time / (peerTimes[round] as number)))),
  };
}

/** Milliseconds for each call. */
async function timeTurn(call: Call, repeats: number): Promise<number> {
  // Nobody pays for the garbage of the turn before.
  globalThis.gc?.();
  await untilIdle();
  // Waking the threads and refilling the caches would show in short calls.
  if (repeats > 1) await call();
  return (await asyncLoop(async () => call()).time(repeats)) / 1000;
}

/** How many samples lie below the true median is binomial, with a standard deviation of √n / 2. */
function summarize(samples: readonly number[]): Ratio {
  const sorted = samples.toSorted((a, b) => a - b);
  const outside = Math.max(0, Math.floor((sorted.length - 1.96 * Math.sqrt(sorted.length) - 1) / 2));
  return { median: median(sorted), interval: [sorted[outside] as number, sorted.at(-1 - outside) as number] };
}
