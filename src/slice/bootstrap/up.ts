import { mkdirSync, writeFileSync } from "node:fs";
import { sleep } from "../../common/async.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import { packStandalone, type StandaloneArchive } from "../../export/standalone/pack.js";
import { RayClient } from "../ray/client.js";
import { recallCluster, rememberCluster } from "../ray/remembered.js";
import { liveNodes } from "../ray/state.js";
import { callHost } from "./call.js";
import { onEvery } from "./every-host.js";
import { asOnHosts, type KnownHost, privateFolder } from "./remembered.js";
import type { Remote } from "./remote.js";
import { arrangeSlices, checkAlike, type HostGroup, type Inspected, type Worker } from "./slices.js";
import { Tunnel } from "./tunnel.js";

const LONGEST_JOIN_MS = 90_000;
const JOIN_POLL_MS = 250;

export interface UpOptions {
  groups: HostGroup[];
  /** The default is the remembered cluster's, or else worker 0 of the first slice. */
  head?: Remote;
  /** On the hosts. */
  python?: string;
  say(message: string): void;
}

export interface ClusterUp {
  head: Inspected;
  workers: (Worker & { started: boolean })[];
}

/** Starts whatever is not running, and returns once Ray has every host alive. Nothing starts until all are checked. */
export async function startOnHosts(options: UpOptions): Promise<ClusterUp> {
  const remembered = recallCluster(process.env);
  const earlier = asOnHosts(remembered);
  const inTheWay = usageError(
    `another cluster is up: ${remembered?.name}`,
    "Stop it first, with `chipmux slice down`.",
  );
  if (remembered && !earlier) throw inTheWay;

  const archive = await packStandalone({ lean: true });
  const { head, workers } = await inspectHosts(archive, { ...options, head: options.head ?? earlier?.head.remote });
  if (earlier && earlier.head.address !== head.address) throw inTheWay;

  const tunnel = new Tunnel(privateFolder(), head.remote);
  // Remembered before anything starts, so that `slice down` can end a start that was interrupted.
  remember(head, [...(earlier?.workers ?? []), ...workers], tunnel);
  options.say(`starting Ray where it is not running, with its head on ${head.remote.name}`);
  const token = await startHead(archive, head, workers);
  await tunnel.open();

  const client = await RayClient.connect({ address: tunnel.address, settings: { RAY_AUTH_TOKEN: token } });
  const census = await takeCensus(client);
  const joined = await onEvery(workers, async (worker) => {
    const { remote, python, address, identity, chips } = worker;
    const request = { python, address, headAddress: head.address, identity, chips, token, alive: census(worker) > 0 };
    return { ...worker, ...(await callHost(remote, archive, "startWorker", request)) };
  });
  await untilAllAlive(client, workers);
  return { head, workers: joined };
}

function tokenPath(): string {
  return `${privateFolder()}/token`;
}

function remember(head: KnownHost, workers: readonly KnownHost[], tunnel: Tunnel): void {
  const brief = ({ remote, address }: KnownHost) => ({ remote, address });
  const distinct = new Map(workers.map((host) => [host.address, brief(host)]));
  mkdirSync(privateFolder(), { recursive: true, mode: 0o700 });
  rememberCluster(process.env, {
    name: `Ray on ${plural(distinct.size, "host")}, with its head on ${head.remote.name}`,
    address: tunnel.address,
    tokenPath: tokenPath(),
    reopen: tunnel.openCommand,
    started: { by: "hosts", head: brief(head), workers: [...distinct.values()] },
  });
}

/** @returns The cluster's token, which it also saves for later commands. */
async function startHead(archive: StandaloneArchive, head: Inspected, workers: readonly Worker[]): Promise<string> {
  const { remote, python, address } = head;
  // Any worker id but 0, for which Ray would offer the head as a slice.
  const identity = { ...(workers[0] as Worker).identity, sliceName: "head", workerId: workers.length };
  const { token } = await callHost(remote, archive, "startHead", { python, address, headAddress: address, identity });
  writeFileSync(tokenPath(), token, { mode: 0o600 });
  return token;
}

async function inspectHosts(archive: StandaloneArchive, { groups, head: named, python, say }: UpOptions) {
  const inspect = async (remote: Remote) => {
    const report = await callHost(remote, archive, "inspect", { python });
    for (const warning of report.warnings) say(`warning: ${remote.name}: ${warning}`);
    return { ...report, remote };
  };
  const remotes = groups.flatMap((group) => group.remotes);
  say(`checking ${plural(remotes.length, "host")}; one that lacks chipmux or Ray is given them`);
  // One host alone at first: gcloud may have a key to make, and a mistake that all share is then made once.
  const first = await inspect(named ?? (remotes[0] as Remote));
  const workers: Worker[] = [];
  for (const group of groups) {
    const hosts = await onEvery(group.remotes, async (remote) => (remote === first.remote ? first : inspect(remote)));
    workers.push(...arrangeSlices(hosts, group));
  }
  const head = named ? first : (workers[0] as Worker);
  checkAlike(head, workers);
  return { head, workers };
}

/** @returns How many live Ray nodes with TPUs a host has. */
async function takeCensus(client: RayClient): Promise<(host: Inspected) => number> {
  const nodes = await liveNodes(client);
  return ({ address }) => nodes.filter((node) => node.node_ip === address && node.resources_total.TPU).length;
}

/** Ray takes some seconds to notice a dead node, and until then lists it beside its successor. */
async function untilAllAlive(client: RayClient, workers: readonly Worker[]): Promise<void> {
  for (const deadline = Date.now() + LONGEST_JOIN_MS; ; await sleep(JOIN_POLL_MS)) {
    const census = await takeCensus(client);
    const odd = workers.find((worker) => census(worker) !== 1);
    if (!odd) return;
    if (Date.now() < deadline) continue;
    const message = `${odd.remote.name} has ${plural(census(odd), "live Ray node")} with TPUs, not 1`;
    throw new ChipmuxError(
      "CLUSTER_FAILED",
      message,
      "Let the hosts reach each other on every TCP port, and run this again.",
    );
  }
}
