import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";

export type Command = readonly [string, ...string[]];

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
  target?: { atMost: number } | { atLeast: number };
}

export function report({ measure, value, unit, basis, target }: Figure): void {
  const [bound, met] = !target
    ? ["", true]
    : "atMost" in target
      ? [`at most ${target.atMost}`, value <= target.atMost]
      : [`at least ${target.atLeast}`, value >= target.atLeast];
  const verdict = target ? `${bound}: ${met ? "met" : "MISSED"}` : "";
  console.log(`${measure.padEnd(44)} ${`${value.toFixed(2)} ${unit}`.padEnd(10)} ${verdict.padEnd(20)} ${basis}`);
}
