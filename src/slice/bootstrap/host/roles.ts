import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { homedir } from "node:os";
import { dirname } from "node:path";
import { ChipmuxError, usageError } from "../../../common/errors.js";
import { shellQuote } from "../../../common/text.js";
import {
  BOOTSTRAP_CONFIG,
  clusterVariables,
  DASHBOARD_PORT,
  GCS_PORT,
  identityVariables,
} from "../../ray/node-settings.js";
import type { NodeSettings, RequestOf, ResultOf } from "../protocol.js";
import { LocalNode } from "./local-node.js";

// The head is a Ray node of its own, with no TPU, even on a host of the slice. That way ranks do not inherit the
// `HOME` that it needs, and the cluster outlives that host's worker.

/** Apart from the ones that a worker on the same host takes by default. */
const HEAD_PORTS = ["--dashboard-agent-listen-port=52364", "--min-worker-port=20000", "--max-worker-port=20999"];

export async function startHead(folder: string, settings: RequestOf<"startHead">): Promise<ResultOf<"startHead">> {
  const head = new LocalNode(folder, "head");
  refuseOtherCluster(folder, settings);
  if (head.headAddress) return { token: readFileSync(`${folder}/token`, "utf8") };
  for (const port of [GCS_PORT, DASHBOARD_PORT]) await requireFreePort(port);

  const token = randomBytes(32).toString("hex");
  const home = `${folder}/home`;
  mkdirSync(home, { recursive: true });
  writeFileSync(`${home}/${BOOTSTRAP_CONFIG.name}`, BOOTSTRAP_CONFIG.text);
  // Python would otherwise look for the user's own packages under the new `HOME`.
  const env = { PYTHONUSERBASE: `${homedir()}/.local`, ...prepare(folder, settings, token), HOME: home };
  const dashboard = ["--include-dashboard=true", "--dashboard-host=127.0.0.1", `--dashboard-port=${DASHBOARD_PORT}`];
  const flags = ["--head", `--port=${GCS_PORT}`, "--num-cpus=0", ...dashboard, ...HEAD_PORTS];
  await head.start(rayStart(settings, 0, flags), env, settings.headAddress);
  return { token };
}

export async function startWorker(folder: string, request: RequestOf<"startWorker">): Promise<ResultOf<"startWorker">> {
  const { headAddress, chips, token, alive } = request;
  const worker = new LocalNode(folder, "worker");
  refuseOtherCluster(folder, request);
  if (worker.headAddress && alive) return { started: false };
  await worker.stop();
  const command = rayStart(request, chips, [`--address=${headAddress}:${GCS_PORT}`]);
  await worker.start(command, prepare(folder, request, token), headAddress);
  return { started: true };
}

export async function stop(folder: string, { headAddress }: RequestOf<"stop">): Promise<ResultOf<"stop">> {
  const nodes = nodesIn(folder);
  if (nodes.some((node) => node.headAddress && node.headAddress !== headAddress)) return {};
  await Promise.all(nodes.map((node) => node.stop()));
  rmSync(folder, { recursive: true, force: true });
  return {};
}

function nodesIn(folder: string): LocalNode[] {
  return [new LocalNode(folder, "worker"), new LocalNode(folder, "head")];
}

function refuseOtherCluster(folder: string, { headAddress }: NodeSettings): void {
  const other = nodesIn(folder).find((node) => node.headAddress && node.headAddress !== headAddress);
  if (!other) return;
  const fix = "Run `chipmux slice down` where that cluster was started, or name its head with --head.";
  throw usageError(`it is in the cluster whose head is ${other.headAddress}`, fix);
}

async function requireFreePort(port: number): Promise<void> {
  const server = createServer().listen(port, "0.0.0.0");
  await once(server, "listening").catch((cause) => {
    const fix = "If that is a Ray cluster, give it to `slice run` with --address. Or choose another head with --head.";
    throw new ChipmuxError("CLUSTER_FAILED", `something else listens on port ${port}`, fix, { cause });
  });
  await once(server.close(), "close");
}

/** The chips are counted for Ray, which takes each of a 7x chip's two nodes for a chip. */
function rayStart({ python, address }: NodeSettings, chips: number, flags: string[]): string[] {
  const ray = [python, "-u", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"];
  return [...ray, `--node-ip-address=${address}`, `--resources={"TPU":${chips}}`, ...flags];
}

/** Writes the files that a node needs, and returns its environment, which jobs and ranks inherit. */
function prepare(folder: string, { python, identity }: NodeSettings, token: string) {
  writeFileSync(`${folder}/token`, token, { mode: 0o600 });
  mkdirSync(`${folder}/bin`, { recursive: true });
  for (const name of ["python", "python3"])
    writeFileSync(`${folder}/bin/${name}`, `#!/bin/sh\nexec ${shellQuote(python)} "$@"\n`, { mode: 0o755 });
  // The variable would outrank our file.
  const { RAY_AUTH_TOKEN: _token, RAY_ADDRESS: _address, ...inherited } = process.env;
  // ssh reads no profile for a command, and that is what adds the folder of pip's programs.
  const PATH = [`${folder}/bin`, dirname(python), `${homedir()}/.local/bin`, inherited.PATH].join(":");
  return { ...inherited, ...identityVariables(identity), ...clusterVariables(folder), PATH };
}
