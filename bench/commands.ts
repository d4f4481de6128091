import { type ChildProcess, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import type { Readable } from "node:stream";
import { median } from "./measure.js";
import { ms } from "./report.js";

export type Command = readonly [string, ...string[]];

export const BARE_NODE: Command = [process.execPath, "-e", "0"];
export const chipmuxCommand = (...args: string[]): Command => [process.execPath, "dist/chipmux.cjs", ...args];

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

/** A command's time as a multiple of Node's own start, which holds steadier than either under load. */
export function againstBareNode(rounds: number, command: Command): { value: number; unit: string; basis: string } {
  const { bare, ours } = race(rounds, { bare: BARE_NODE, ours: command });
  return { value: ours / bare, unit: "×", basis: `${ms(ours)} against ${ms(bare)} for node -e 0` };
}
