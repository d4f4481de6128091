import { sleep } from "../common/async.js";
import { groupBy, withoutUndefined } from "../common/collections.js";
import { messageOf } from "../common/errors.js";
import { isLocked } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { sliceSchema } from "../vendors/contract.js";
import type { Readings, Slice } from "../vendors/vendor.js";
import { type Claim, readLeases } from "./claims.js";
import { discover, type FoundDevice, idsOf, kindOf, parseDeviceIds, pickDevices } from "./discovery.js";
import { describeHolder, findHolders, type HolderScan } from "./holders.js";
import { isAtWork } from "./idleness.js";
import { type Pool, readPool } from "./pool.js";
import { describeLease } from "./queue.js";
import { takeReadings } from "./readings.js";
import { loadVendors } from "./registry.js";
import { readRuntimeLock } from "./runtime-lock.js";
import type { Device, DeviceList, LeaseInfo, ListOptions } from "./types.js";
import { callVendor, orWarning } from "./vendor-call.js";

/**
 * Joins what the vendors report with holders, locks and records.
 * @param earlier A snapshot whose slice is taken over, since finding that may mean asking a metadata server.
 */
export async function takeSnapshot(machine: Machine, options: ListOptions, earlier?: DeviceList): Promise<DeviceList> {
  const ids = options.devices && parseDeviceIds(options.devices);
  const all = await discover(machine, options.kind === undefined ? ids?.map(kindOf) : [options.kind]);
  const found = ids ? pickDevices(all, ids) : all;
  const byVendor = [...groupBy(all, ({ vendor }) => vendor)];

  const leases = found.length > 0 ? readLeases(machine) : [];
  const scan = await findHolders(machine, all, leases);
  const [readings, slices] = await Promise.all([
    takeReadings(machine, all, scan, leases),
    earlier ? [earlier.slice] : Promise.all(byVendor.map(([, devices]) => findSlice(machine, devices))),
  ]);
  const locked = await findLocked(found, leases);
  const pool = await poolOrWarning(machine);

  const look = { machine, leases, scan, readings, locked, pool };
  return withoutUndefined({
    schema: 1,
    simulated: machine.simulated || undefined,
    holdersComplete: scan.blindSpots.length === 0,
    holdersIncompleteReason: scan.blindSpots.join("; ") || undefined,
    warnings: machine.warnings,
    slice: slices.find(Boolean),
    devices: found.map((device) => describeDevice(device, look)),
    runtimeLocks: byVendor.flatMap(([vendor]) => readRuntimeLock(machine, vendor) ?? []),
  });
}

/** All that one snapshot has learnt. */
interface Look {
  machine: Machine;
  leases: Claim[];
  scan: HolderScan;
  readings: Map<string, Readings>;
  /** The ids of the devices that are leased. */
  locked: Set<string>;
  pool: Pool;
}

function describeDevice(found: FoundDevice, look: Look): Device {
  const { id, vendor, device, unusable } = found;
  const { machine, leases, scan, readings, locked, pool } = look;
  const isLeased = locked.has(id);
  const holders = (scan.byDevice.get(id) ?? []).filter(({ presumed }) => !presumed || !isLeased);
  const lease = isLeased ? leases.findLast(({ devices }) => devices.includes(id)) : undefined;
  const use = isLeased ? "leased" : holders.length > 0 ? "busy" : "free";
  return withoutUndefined({
    id,
    kind: vendor.kind,
    model: device.model,
    pci: device.pci,
    nodes: device.nodes,
    numaNode: device.numaNode,
    memoryTotalBytes: device.memoryTotalBytes,
    state: unusable ? "unusable" : use,
    reason: unusable,
    outsidePool: pool(found) ? true : undefined,
    lease: lease && describeLeaseNow(lease, look),
    holders: holders.map((holder) => describeHolder(machine, holder)),
    readings: readings.get(id) ?? {},
    details: device.details,
  });
}

/** Its keeper looks for idleness only now and then, and work may have started since. */
function describeLeaseNow(lease: Claim, { machine, scan, readings }: Look): LeaseInfo {
  const info = describeLease(machine, lease);
  const isWorking = lease.devices.some((id) => isAtWork(scan.byDevice.get(id) ?? [], readings.get(id)));
  return isWorking ? withoutUndefined({ ...info, idleSince: undefined }) : info;
}

function findSlice(machine: Machine, devices: FoundDevice[]): Promise<Slice | undefined> {
  const { vendor } = devices[0] as FoundDevice;
  const all = devices.map(({ device }) => device);
  return orWarning(
    machine,
    callVendor(vendor, "identifying the slice", sliceSchema, () => vendor.slice?.(machine, all)),
  );
}

/** The ids whose locks are taken. A lock with no record may be only another listing's trial, so it is tried again. */
async function findLocked(devices: readonly FoundDevice[], leases: readonly Claim[]): Promise<Set<string>> {
  const isTaken = ({ lockPath }: FoundDevice) => lockPath !== undefined && isLocked(lockPath, "exclusive");
  const isRecorded = ({ id }: FoundDevice) => leases.some((lease) => lease.devices.includes(id));
  let locked = devices.filter(isTaken);
  if (!locked.every(isRecorded)) {
    await sleep(10);
    locked = locked.filter(isTaken);
  }
  return new Set([...idsOf(locked), ...leases.flatMap((lease) => (lease.orphaned ? lease.devices : []))]);
}

/** A bad pool setting stops leases, since it may have been meant to protect a device. It need not stop a listing. */
async function poolOrWarning(machine: Machine): Promise<Pool> {
  try {
    return readPool(machine, await loadVendors(machine));
  } catch (error) {
    machine.warn(messageOf(error));
    return () => undefined;
  }
}
