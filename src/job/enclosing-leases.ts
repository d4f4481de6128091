import { groupBy } from "../common/collections.js";
import type { Machine } from "../host/machine.js";
import { type FoundDevice, pickDevices } from "../inventory/discovery.js";
import { attach } from "../lease/attach.js";
import { findEnclosingLease } from "../lease/enclosing.js";
import type { Attachment, Vendor } from "../vendors/vendor.js";

export interface Enclosure extends Attachment {
  devices: FoundDevice[];
}

/**
 * For the enclosing lease of each kind, what changes once the rest of that kind is hidden. A job that is isolated under
 * a lease of another kind keeps these devices, but their runtimes then number them afresh.
 */
export async function changesUnderIsolation(machine: Machine, found: FoundDevice[]): Promise<Map<Vendor, Enclosure>> {
  const changes = new Map<Vendor, Enclosure>();
  for (const [vendor, all] of groupBy(found, ({ vendor }) => vendor)) {
    const lease = findEnclosingLease(machine, vendor.kind, all);
    if (!lease) continue;
    const devices = pickDevices(all, lease.devices);
    const attachAs = (isolated: boolean) => attach({ machine, vendor, all, isolated, joinSlice: false }, devices);
    const [open, isolated] = await Promise.all([attachAs(false), attachAs(true)]);
    changes.set(vendor, {
      devices,
      env: Object.fromEntries(Object.entries(isolated.env).filter(([name, value]) => open.env[name] !== value)),
      unset: Object.keys(open.env).filter((name) => !(name in isolated.env)),
      nodeAliases: isolated.nodeAliases,
    });
  }
  return changes;
}
