import type { Machine } from "../host/machine.js";
import { readClaims } from "../inventory/claims.js";
import { type FoundDevice, kindOf } from "../inventory/discovery.js";
import { attach, leaseVariable } from "../lease/attach.js";
import type { Attachment, Vendor } from "../vendors/vendor.js";

/**
 * For the enclosing lease of each kind, what changes once the rest of that kind is hidden. A job that is isolated under
 * a lease of another kind keeps these devices, but their runtimes then number them afresh.
 */
export async function changesUnderIsolation(machine: Machine, found: FoundDevice[]): Promise<Map<Vendor, Attachment>> {
  const changes = new Map<Vendor, Attachment>();
  for (const lease of readClaims(machine).leases) {
    const kind = kindOf(lease.devices[0] ?? "");
    const all = found.filter(({ vendor }) => vendor.kind === kind);
    const vendor = all[0]?.vendor;
    if (!vendor || machine.env[leaseVariable(kind)] !== lease.id) continue;
    const devices = all.filter(({ id }) => lease.devices.includes(id));
    const attachAs = (isolated: boolean) => attach({ machine, vendor, all, isolated, joinSlice: false }, devices);
    const [open, isolated] = await Promise.all([attachAs(false), attachAs(true)]);
    changes.set(vendor, {
      env: Object.fromEntries(Object.entries(isolated.env).filter(([name, value]) => open.env[name] !== value)),
      unset: Object.keys(open.env).filter((name) => !(name in isolated.env)),
      nodeAliases: isolated.nodeAliases,
    });
  }
  return changes;
}
