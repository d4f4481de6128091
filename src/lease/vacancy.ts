import { closeSync, constants, openSync } from "node:fs";
import { errnoOf } from "../common/errors.js";
import { ClearedProcesses } from "../host/cleared-processes.js";
import type { Machine } from "../host/machine.js";
import type { Claim } from "../inventory/claims.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { findHolders, nodesToWatch, type Sightings } from "../inventory/holders.js";
import type { Request } from "./request.js";

// Whether a device that has no lease is in use all the same.

/** Like `findHolders`, but looks only at the processes that have run since one of this user's requests last looked. */
export async function findHoldersAgain({ machine, all }: Request, leases: readonly Claim[]): Promise<Sightings> {
  const nodes = all.flatMap(nodesToWatch);
  if (!machine.processes.live || nodes.length === 0) return findHolders(machine, all, leases);
  const cleared = new ClearedProcesses(machine, nodes);
  const sightings = await findHolders(machine, all, leases, cleared.suspects);
  // A job is about to start, and should not wait for this. A tick comes once the promises that lead there have run.
  process.nextTick(() => cleared.saveWithout([...sightings.openers, ...sightings.unreadable]));
  return sightings;
}

/**
 * Asks the kernel, which knows of the openers that /proc hides. Only for a request that has the device's locks: while
 * we have such a node open, a job that is starting on it would fail.
 */
export function isOpenElsewhere(machine: Machine, { vendor, device }: FoundDevice): boolean {
  return device.nodes.some((node) => {
    try {
      if (vendor.admitsOneOpener?.(node)) closeSync(openSync(machine.path(node), constants.O_RDWR));
      return false;
    } catch (error) {
      if (errnoOf(error) === "EBUSY") return true;
      throw error;
    }
  });
}
