import { closeSync, constants, openSync } from "node:fs";
import { errnoOf } from "../common/errors.js";
import { ClearedProcesses } from "../host/cleared-processes.js";
import type { Machine } from "../host/machine.js";
import type { Claim } from "../inventory/claims.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { findHolders, type HolderScan, nodesToWatch } from "../inventory/holders.js";
import type { Request } from "./request.js";

// Whether a device that has no lease is in use all the same.

/** Like `findHolders`, but looks only at the processes that have run since one of this user's requests last looked. */
export async function findHoldersAgain({ machine, all }: Request, leases: readonly Claim[]): Promise<HolderScan> {
  const nodes = all.flatMap(nodesToWatch);
  if (!machine.processes.live || nodes.length === 0) return findHolders(machine, all, leases);
  const cleared = new ClearedProcesses(machine, nodes);
  const scan = await findHolders(machine, all, leases, cleared.suspects);
  // Deferred until the pending promises have run, so that the job which is about to start does not wait for it.
  process.nextTick(() => cleared.saveWithout([...scan.openers, ...scan.unreadable]));
  return scan;
}

/** Faults that a node's mode does not show, by the error that opening it gives. */
const NODE_FAULTS: Record<string, string> = {
  EPERM: "is closed to this process, as by a device cgroup",
  EACCES: "is closed to this process",
  ENXIO: "has no driver behind it",
  ENODEV: "has no device behind it",
  ENOENT: "is missing",
};

export type NodeState = { type: "vacant" | "open" } | { type: "unusable"; reason: string };

/**
 * Asks the kernel, which knows of the openers that /proc hides. Only for a request that has the device's locks: while
 * we have such a node open, a job that is starting on it would fail.
 */
export function probeNodes(machine: Machine, { vendor, device }: FoundDevice): NodeState {
  for (const node of device.nodes.filter((node) => vendor.admitsOneOpener?.(node))) {
    try {
      closeSync(openSync(machine.path(node), constants.O_RDWR));
    } catch (error) {
      const errno = errnoOf(error) ?? "";
      if (errno === "EBUSY") return { type: "open" };
      if (errno in NODE_FAULTS) return { type: "unusable", reason: `${node} ${NODE_FAULTS[errno]}` };
      throw error;
    }
  }
  return { type: "vacant" };
}
