import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { buildSync } from "esbuild";
import type { JobPlan } from "../stand-ins/tpu-job.js";

/** Builds the stand-in for a job with libtpu in it, at `script`. Gives the command that carries out a plan. */
export function buildTpuJob(script: string): (plan: JobPlan) => string[] {
  buildSync({ entryPoints: ["test/stand-ins/tpu-job.ts"], outfile: script, bundle: true, platform: "node" });
  return (plan) => [process.execPath, script, JSON.stringify(plan)];
}

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** Gives a command a port of its own, since libtpu's usual ones are shared with the machine's real jobs. */
export async function onFreePort(command: readonly string[]): Promise<string[]> {
  return ["env", `TPU_RUNTIME_METRICS_PORTS=${await freePort()}`, ...command];
}
