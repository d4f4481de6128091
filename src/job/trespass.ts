import { type Backoff, pollWithBackoff } from "../common/async.js";
import { truncate } from "../common/text.js";
import { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import { readLeases } from "../inventory/claims.js";
import { discover, type FoundDevice, idsOf } from "../inventory/discovery.js";
import { findHolders } from "../inventory/holders.js";
import { findOpeners } from "../inventory/openers.js";
import type { Grant } from "../lease/grant.js";
import type { ProcessTree } from "./process-tree.js";

/** Runtimes open their devices early, so the looks start close together and thin out. */
const LOOKS: Backoff = { firstMs: 100, growth: 1.5, slowestMs: 10_000 };

/** Warns, once for each device, when the job uses one that it has not leased. Returns a function that stops it. */
export function watchForTrespass(grant: Grant, tree: ProcessTree): () => void {
  const leased = idsOf(grant.devices);
  const reported = new Set<string>();
  let others: FoundDevice[] | undefined;

  const look = async (isStopped: () => boolean) => {
    // The warnings of a look are about other people's devices, and would only clutter the job's output.
    const quiet = new Machine(grant.request.machine.env);
    others ??= (await discover(quiet)).filter(({ id }) => !leased.includes(id));
    const unreported = others.filter(({ id }) => !reported.has(id));
    if (unreported.length === 0) return false;
    for (const { id, pid, command } of await findTrespass(quiet, grant, tree, unreported)) {
      if (isStopped()) break;
      reported.add(id);
      grant.request.machine.warn(
        `THIS JOB IS USING ${id}, WHICH IS OUTSIDE ITS LEASE (${leased.join(",")}). Pid ${pid} (${command}) has ` +
          "opened it, and may break somebody else's job. Leave the variables that chipmux sets alone, or use --isolate.",
      );
    }
    return true;
  };
  return pollWithBackoff(LOOKS, (isStopped) => look(isStopped).catch(() => true));
}

async function findTrespass(machine: Machine, grant: Grant, tree: ProcessTree, others: FoundDevice[]) {
  const pids = tree.members().map(({ pid }) => pid);
  const nodes = others.flatMap(({ device }) => device.nodes);
  const { byNode } = findOpeners(machine, nodes, pids);
  const opened = others.filter(({ device }) => device.nodes.some((node) => byNode.get(node)?.size));
  if (opened.length === 0) return [];

  // The job may have taken a further lease, or be running inside one of another kind.
  const leases = readLeases(machine);
  const isPermitted = ({ id, vendor }: FoundDevice) =>
    leases.some(
      ({ devices, pid, uid }) =>
        devices.includes(id) && (pids.includes(pid) || (uid === ownUid() && vendor.kind !== grant.request.vendor.kind)),
    );
  // The vendor has the last word: CUDA opens every GPU's node even when it uses one.
  const forbidden = opened.filter((device) => !isPermitted(device));
  const { byDevice } = await findHolders(machine, forbidden, leases, pids);
  return [...byDevice].flatMap(([id, holders]) => {
    const culprit = holders.find(({ pid, idle }) => pids.includes(pid) && !idle)?.process;
    return culprit ? { id, pid: culprit.pid, command: truncate(culprit.command, 60) } : [];
  });
}
