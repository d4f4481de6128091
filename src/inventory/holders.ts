import { groupBy, withoutUndefined } from "../common/collections.js";
import type { Machine } from "../host/machine.js";
import type { ProcessInfo } from "../host/processes.js";
import { userName } from "../host/users.js";
import { holdersSchema } from "../vendors/contract.js";
import { believedIfOpen } from "../vendors/holder-pids.js";
import type { Vendor, VendorHolder } from "../vendors/vendor.js";
import type { Claim } from "./claims.js";
import { type FoundDevice, kindOf } from "./discovery.js";
import { findOpeners } from "./openers.js";
import { readRuntimeLock } from "./runtime-lock.js";
import type { Holder } from "./types.js";
import { callVendor, orWarning } from "./vendor-call.js";

/**
 * A process that is using a device, in its vendor's judgement. Most vendors count every opener of the device's nodes.
 */
export interface FoundHolder extends VendorHolder {
  process?: ProcessInfo;
  presumed?: boolean;
}

export interface HolderScan {
  byDevice: Map<string, FoundHolder[]>;
  /** Why there may be holders that we cannot see. Empty if there can be none. */
  blindSpots: string[];
  /** The processes whose open files we were refused. */
  unreadable: Set<number>;
  /** Those with one of the nodes open, whether or not their vendor counts them as holders. */
  openers: Set<number>;
  /** The ids of the devices whose vendor failed to list their holders. */
  unchecked: Set<string>;
}

/**
 * @param leases The live leases, which account for a runtime lock that one of their owners has taken.
 * @param pids Looks at the open files of these processes only.
 */
export async function findHolders(
  machine: Machine,
  devices: readonly FoundDevice[],
  leases: readonly Claim[],
  pids?: readonly number[],
): Promise<HolderScan> {
  const nodes = devices.flatMap(nodesToWatch);
  const { byNode, unreadable } = findOpeners(machine, nodes, pids);
  const blindSpots = new Set<string>();
  if (unreadable.size > 0) blindSpots.add("the open files of some processes are hidden from this user");
  if (nodes.length > 0 && machine.processes.hidesProcesses) {
    blindSpots.add(`${machine.inPidNamespace ? "this PID namespace" : "/proc's hidepid option"} hides other processes`);
  }

  const byDevice = new Map<string, FoundHolder[]>();
  const unchecked = new Set<string>();
  const lookAt = async (found: FoundDevice, presumed: FoundHolder[]) => {
    const { id, vendor, device } = found;
    if (device.blindSpot) blindSpots.add(device.blindSpot);
    const openers = [...new Set(nodesToWatch(found).flatMap((node) => [...(byNode.get(node) ?? [])]))];
    const reported = await askForHolders(machine, found, openers);
    if (!reported) {
      blindSpots.add(`the ${vendor.kind} driver would not list its users`);
      unchecked.add(id);
    }
    const holders = reported ?? (vendor.monitorsKeepNodesOpen ? [0] : openers).map((pid) => ({ pid }));
    byDevice.set(id, [...withProcesses(machine, holders, openers), ...presumed]);
  };
  const lookups = [...groupBy(devices, ({ vendor }) => vendor)].flatMap(([vendor, ofVendor]) => {
    const presumed = presumedHolders(machine, vendor, unreadable, leases);
    return ofVendor.map((device) => lookAt(device, presumed));
  });
  await Promise.all(lookups);
  const openers = new Set([...byNode.values()].flatMap((found) => [...found]));
  return { byDevice, blindSpots: [...blindSpots], unreadable, openers, unchecked };
}

/** Undefined, with a warning, if the vendor fails. */
async function askForHolders(machine: Machine, { vendor, device }: FoundDevice, openers: number[]) {
  const ask = () => vendor.holders?.(machine, device, openers) ?? openers.map((pid) => ({ pid }));
  const reported = await orWarning(machine, callVendor(vendor, "listing holders", holdersSchema, ask));
  return reported && machine.replaysPids ? believedIfOpen(reported, openers) : reported;
}

/**
 * Drops an opener that has exited since the scan. A pid that only the driver knows stays, since it may be hidden from
 * us.
 */
function withProcesses(machine: Machine, holders: readonly VendorHolder[], openers: readonly number[]): FoundHolder[] {
  return holders
    .map((holder) => ({ ...holder, process: machine.processes.describe(holder.pid) }))
    .filter(({ pid, process }) => process || !openers.includes(pid));
}

export function nodesToWatch({ device }: FoundDevice): string[] {
  return device.commonNode ? [device.commonNode] : device.nodes;
}

/** Another user's open files are hidden, but the runtime's lock is not. Jobs under a lease never take that lock. */
function presumedHolders(machine: Machine, vendor: Vendor, unreadable: Set<number>, leases: readonly Claim[]) {
  const pid = unreadable.size > 0 ? readRuntimeLock(machine, vendor)?.pid : undefined;
  const process = pid !== undefined && unreadable.has(pid) ? machine.processes.describe(pid) : undefined;
  if (!process) return [];
  const adopted = leases.some(({ uid, devices }) => uid === process.uid && kindOf(devices[0] ?? "") === vendor.kind);
  return adopted ? [] : [{ pid: process.pid, process, presumed: true }];
}

export function describeHolder(machine: Machine, holder: FoundHolder): Holder {
  const { pid, process, memoryUsedBytes, idle, presumed, jobPid } = holder;
  const job = jobPid ? machine.processes.describe(jobPid) : undefined;
  return withoutUndefined({
    pid,
    user: process ? userName(process.uid) : "unknown",
    command: process?.command ?? "(a process that cannot be seen from here)",
    ageSeconds: process?.ageSeconds,
    memoryUsedBytes,
    idle,
    presumed,
    job: job && { pid: job.pid, command: job.command },
  });
}
