import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";

export type Command = readonly [string, ...string[]];

export const BARE_NODE: Command = [process.execPath, "-e", "0"];
export const chipmux = (...args: string[]): Command => [process.execPath, "dist/chipmux.cjs", ...args];
export const ms = (value: number) => `${value.toFixed(0)} ms`;

export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] as number;
}

/** Median wall times in milliseconds. The commands take turns, so that a change in the host's load reaches them all. */
export function race<Name extends string>(rounds: number, commands: Record<Name, Command>): Record<Name, number> {
  const entries = Object.entries<Command>(commands).map(([name, command]) => ({
    name,
    command,
    times: [] as number[],
  }));
  for (let round = -1; round < rounds; round++) {
    for (const { command, times } of entries) {
      const start = performance.now();
      const { status } = spawnSync(command[0], command.slice(1), { stdio: "ignore" });
      if (status !== 0) throw new Error(`${command.join(" ")} exited with ${status}`);
      // The first round only warms the caches.
      if (round >= 0) times.push(performance.now() - start);
    }
  }
  return Object.fromEntries(entries.map(({ name, times }) => [name, median(times)])) as Record<Name, number>;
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
  const entries = [];
  for (const [name, contender] of Object.entries<Contender>(contenders)) {
    let repeats = 1;
    for (let warmUp = 0; warmUp < 5; warmUp++) repeats = Math.ceil(TURN_MICROSECONDS / (await contender.time(repeats)));
    entries.push({ name, contender, repeats, times: [] as number[] });
  }
  for (let round = 0; round < ROUNDS; round++) {
    for (const { contender, repeats, times } of entries) {
      await untilIdle();
      times.push(await contender.time(repeats));
    }
    entries.sort(() => Math.random() - 0.5);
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

export function start([file, ...args]: Command): ChildProcess & { stdout: Readable; stderr: Readable } {
  return spawn(file, args);
}

export async function nextOutput(stream: Readable): Promise<string> {
  return String((await once(stream, "data"))[0]);
}

export interface Figure {
  measure: string;
  value: number;
  unit: string;
  /** What it was measured against in the same run. */
  basis: string;
  target?: { atMost?: number; atLeast?: number };
}

function verdictOn(value: number, { atMost, atLeast }: Figure["target"] = {}): string {
  const outcome = (met: boolean) => (met ? "met" : "MISSED");
  if (atMost !== undefined) return `at most ${atMost}: ${outcome(value <= atMost)}`;
  return atLeast === undefined ? "" : `at least ${atLeast}: ${outcome(value >= atLeast)}`;
}

export function report({ measure, value, unit, basis, target }: Figure): void {
  const verdict = verdictOn(value, target);
  console.log(`${measure.padEnd(44)} ${`${value.toFixed(2)} ${unit}`.padEnd(15)} ${verdict.padEnd(20)} ${basis}`);
}
