import { range } from "../common/collections.js";
import { ChipmuxError, usageError } from "../common/errors.js";
import { splitList } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { pciFolder } from "../host/pci.js";
import { devicesSchema } from "../vendors/contract.js";
import type { Vendor, VendorDevice } from "../vendors/vendor.js";
import { loadVendors, vendorOfKind } from "./registry.js";
import { callVendor, orWarning } from "./vendor-call.js";

/** A vendor's device, with the id and the lock that chipmux gives it. */
export interface FoundDevice {
  id: string;
  vendor: Vendor;
  device: VendorDevice;
  /** The real path of the file whose flock is the lease. Absent only on an unusable device. */
  lockPath?: string;
  unusable?: string;
}

export async function discoverKind(machine: Machine, vendor: Vendor): Promise<FoundDevice[]> {
  const devices = await callVendor(vendor, "finding devices", devicesSchema, () => vendor.discover(machine));
  return devices.map((device, index) => {
    // Nobody can replace or hide a sysfs file, and locking one has no effect on the device.
    const lockFile = device.lockFile ?? (device.pci && `${pciFolder(device.pci)}/vendor`);
    const lockPath = lockFile && machine.read(lockFile) !== undefined ? machine.path(lockFile) : undefined;
    const unusable = device.unusable ?? (lockPath ? undefined : "it has no readable sysfs file for a lease to lock");
    return { id: `${vendor.kind}:${index}`, vendor, device, lockPath, unusable };
  });
}

/** The devices of the named kinds, or else of every accelerator. A vendor that fails costs a warning. */
export async function discover(machine: Machine, kinds?: readonly string[]): Promise<FoundDevice[]> {
  const vendors = await loadVendors(machine);
  const wanted = kinds?.map((kind) => vendorOfKind(vendors, kind)) ?? vendors.filter(({ onRequest }) => !onRequest);
  const found = await Promise.all(
    [...new Set(wanted)].map((vendor) => orWarning(machine, discoverKind(machine, vendor))),
  );
  return found.flatMap((devices) => devices ?? []);
}

/** Reads ids as people type them, such as `TPU:0, tpu:01`, `tpu:0,1` or `tpu:0-3`, and drops repeats. */
export function parseDeviceIds(typed: readonly string[]): string[] {
  let lastKind: string | undefined;
  const ids = typed.flatMap(splitList).flatMap((text) => {
    const [, kind = lastKind, first, last = first] =
      text.toLowerCase().match(/^(?:([a-z][a-z0-9]*):)?(\d{1,4})(?:-(\d{1,4}))?$/) ?? [];
    lastKind = kind;
    const indices = range(Number(last) - Number(first) + 1).map((step) => Number(first) + step);
    if (kind && indices.length > 0) return indices.map((index) => `${kind}:${index}`);
    throw new ChipmuxError("NO_SUCH_DEVICE", `"${text}" is not a device id`, "Write kind:index, such as tpu:0.");
  });
  if (ids.length === 0) throw usageError("the list of devices is empty", "Name at least one, such as tpu:0.");
  return [...new Set(ids)];
}

export function kindOf(id: string): string {
  return id.slice(0, id.indexOf(":"));
}

export function idsOf(devices: readonly FoundDevice[]): string[] {
  return devices.map(({ id }) => id);
}

/** The devices with these ids, in index order. */
export function pickDevices(found: readonly FoundDevice[], ids: readonly string[]): FoundDevice[] {
  const unknown = ids.find((id) => !found.some((device) => device.id === id));
  if (unknown === undefined) return found.filter(({ id }) => ids.includes(id));
  const kind = kindOf(unknown);
  const count = found.filter(({ vendor }) => vendor.kind === kind).length;
  const have = count > 1 ? `${kind}:0 to ${kind}:${count - 1}` : count === 1 ? `only ${kind}:0` : `no ${kind} device`;
  throw new ChipmuxError("NO_SUCH_DEVICE", `there is no ${unknown}`, `This host has ${have}; see \`chipmux ls\`.`);
}
