import { execFileSync } from "node:child_process";
import { offline, PROGRAM_CACHE } from "../interop/peers.js";
import { CHIPMUX, simulate } from "../support/host.js";
import type { TestProcess } from "../support/process.js";

// These tests use this host's own cuda:0, which must be free, and the PyTorch and JAX of the Python on PATH.

export const PYTHON = "python3";
export const ENV = { ...process.env, CHIPMUX_CACHE_DIR: PROGRAM_CACHE, TPU_SKIP_MDS_QUERY: "1" };

/** With no network. It sees the real devices: the simulated host only ends what the test leaves running. */
export function start(command: string[], env = {}): TestProcess {
  return simulate("cpu").spawn(offline(...command), { env: { ...ENV, ...env, CHIPMUX_ROOT: undefined } });
}

export function chipmux(args: string, command: string[] = [], env = {}): TestProcess {
  return start([...CHIPMUX, ...args.split(" "), ...(command.length > 0 ? ["--", ...command] : [])], env);
}

export async function json(args: string) {
  return JSON.parse((await chipmux(`${args} --json`).finish()).stdout);
}

export async function firstGpu() {
  return (await json("ls --kind cuda")).devices[0];
}

/** What nvidia-smi says of the first GPU. */
export function nvidiaSmi(query: string): string[] {
  const args = ["--id=0", `--query-${query}`, "--format=csv,noheader,nounits"];
  return execFileSync("nvidia-smi", args, { encoding: "utf8" }).trim().split(", ");
}
