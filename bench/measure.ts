import { setTimeout } from "node:timers/promises";

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] as number;
}

export interface Contender {
  /** Does the work this many times, and gives the microseconds that each took. */
  time(repeats: number): number | Promise<number>;
}

export function syncLoop(work: () => unknown): Contender {
  return {
    time(repeats) {
      const begin = performance.now();
      for (let count = 0; count < repeats; count++) work();
      return ((performance.now() - begin) * 1000) / repeats;
    },
  };
}

export function asyncLoop(work: () => Promise<unknown>): Contender {
  return {
    async time(repeats) {
      const begin = performance.now();
      for (let count = 0; count < repeats; count++) await work();
      return ((performance.now() - begin) * 1000) / repeats;
    },
  };
}

const TURN_MICROSECONDS = 30_000;
const ROUNDS = 21;

/** A thread pool spins for a while after its work, on a core that the next contender needs. */
export async function untilIdle(): Promise<void> {
  for (let busy = true; busy; ) {
    const before = process.cpuUsage();
    await setTimeout(10);
    const { user, system } = process.cpuUsage(before);
    busy = user + system > 2000;
  }
}

/** Median microseconds per call. The contenders take short turns, in an order that changes every round. */
export async function duel<Name extends string>(contenders: Record<Name, Contender>): Promise<Record<Name, number>> {
  const entries: { name: string; contender: Contender; repeats: number; times: number[] }[] = [];
  for (const [name, contender] of Object.entries<Contender>(contenders)) {
    let repeats = 1;
    for (let warmUp = 0; warmUp < 5; warmUp++) repeats = Math.ceil(TURN_MICROSECONDS / (await contender.time(repeats)));
    entries.push({ name, contender, repeats, times: [] });
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { contender, repeats, times } of shuffled(entries)) {
      await untilIdle();
      times.push(await contender.time(repeats));
    }
  }
  return Object.fromEntries(entries.map(({ name, times }) => [name, median(times)])) as Record<Name, number>;
}

/** The longest gap in a 1 ms timer during one call, and the length of the call, both in milliseconds. */
export async function timeStall(call: () => unknown): Promise<{ stall: number; length: number }> {
  const begin = performance.now();
  let [last, stall] = [begin, 0];
  const tick = () => {
    const now = performance.now();
    [last, stall] = [now, Math.max(stall, now - last)];
  };
  const timer = setInterval(tick, 1);
  await call();
  tick();
  clearInterval(timer);
  return { stall, length: last - begin };
}

export function shuffled<T>(items: readonly T[]): T[] {
  const keyed = items.map((item) => ({ item, key: Math.random() }));
  return keyed.sort((a, b) => a.key - b.key).map(({ item }) => item);
}
