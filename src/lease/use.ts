import { Machine } from "../host/machine.js";
import { readLeases } from "../inventory/claims.js";
import { findHolders } from "../inventory/holders.js";
import { isAtWork } from "../inventory/idleness.js";
import { takeReadings } from "../inventory/readings.js";
import type { Grant } from "./grant.js";

export interface Use {
  /** One of the devices is open. */
  open: boolean;
  /** One of them is computing, or is open with no reading of its load. */
  working: boolean;
  /** A process of ours has become another user, as under sudo, or a driver has failed: there may be more use. */
  blind: boolean;
}

/** What is being done with a lease's devices at this moment, as its keeper sees it. */
export async function lookAtUse({ request, devices }: Pick<Grant, "request" | "devices">): Promise<Use> {
  // Its warnings would only clutter the job's output.
  const machine = new Machine(request.machine.env);
  const leases = readLeases(machine);
  const scan = await findHolders(machine, devices, leases);
  const readings = await takeReadings(machine, devices, scan, leases);
  const holders = [...scan.byDevice.values()].flat().filter(({ presumed }) => !presumed);
  if (devices.some(({ id }) => isAtWork(scan.byDevice.get(id) ?? [], readings.get(id)))) {
    return { open: true, working: true, blind: false };
  }

  const ours = machine.processes.descendants([process.pid]).map(({ pid }) => pid);
  // An idle opener from outside the job is a monitor. Readings that come from a job show that it is there.
  const open =
    holders.some(({ pid, idle }) => !idle || ours.includes(pid)) ||
    (request.vendor.sampleAll !== undefined && [...readings.values()].some((read) => Object.keys(read).length > 0));
  const hidden = !request.vendor.holders && ours.some((pid) => scan.unreadable.has(pid));
  const unlisted = devices.some(({ device }) => device.blindSpot);
  return { open, working: false, blind: !open && (hidden || unlisted || scan.unchecked.size > 0) };
}
