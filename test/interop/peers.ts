import { existsSync, readdirSync } from "node:fs";
import { resolve } from "node:path";
import { shellJoin } from "../../src/common/text.js";
import { type As, installation, simulate } from "../support/host.js";
import type { TestProcess } from "../support/process.js";

/** A path in a peer's virtual environment. A peer that is missing is a failure, never a reason to skip. */
export function peer(name: string, path = "bin/python"): string {
  const found = resolve(".interop", name, path);
  if (!existsSync(found)) throw new Error(`${found} is missing; this suite's npm script installs it`);
  return found;
}

/** TEST_RAY_PYTHON names one with another Ray, and with JAX. */
export function rayPython(): string {
  return process.env.TEST_RAY_PYTHON ?? peer("ray");
}

export function inPackages(name: string, path: string): string {
  const [python] = readdirSync(peer(name, "lib"));
  return peer(name, `lib/${python}/site-packages/${path}`);
}

/** XLA's CPU plugin for PJRT, and its header. */
export function xlaCpu(path = "xla_cpu_pjrt.so"): string {
  return inPackages("xla-cpu", `xla_plugins/xla_cpu_pjrt/${path}`);
}

/** New for each run, so that every program really is compiled. */
export const PROGRAM_CACHE = `${installation}/cache`;

export function probe(name: string): string {
  return resolve("test/interop/probes", `${name}.py`);
}

/** Runs a shell script with a simulated host at the real paths, in a network namespace with only loopback. */
export function startMounted(profile: string, script: string, { env }: As = {}): TestProcess {
  // Naming the checkout keeps it visible if it lies under /tmp.
  const as = { env: { CHECKOUT: process.cwd(), PYTHONDONTWRITEBYTECODE: "1", ...env } };
  return simulate("cpu").start(`sim ${profile} --mount`, ["sh", "-c", script], as);
}

/** The JSON documents that such a script prints, one a line. */
export async function jsonLines(profile: string, script: string, as?: As) {
  const { stdout, stderr } = await startMounted(profile, script, as).finish();
  const lines = stdout.split("\n").filter((line) => /^[[{]/.test(line));
  return { documents: lines.map((line) => JSON.parse(line)), stderr };
}

/** For a script: the listing, on one line. */
export const LS = "chipmux ls --json | tr -d '\\n'; echo";

export const words = (...command: string[]) => shellJoin(command);

/** A command in a network namespace with only loopback. */
export function offline(...command: string[]): [string, ...string[]] {
  return ["bwrap", "--dev-bind", "/", "/", "--unshare-net", ...command];
}
