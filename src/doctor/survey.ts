import { groupBy } from "../common/collections.js";
import { splitList } from "../common/text.js";
import type { Machine } from "../host/machine.js";
import { discover, type FoundDevice, kindOf } from "../inventory/discovery.js";
import { loadVendors } from "../inventory/registry.js";
import { takeSnapshot } from "../inventory/snapshot.js";
import type { Device, DeviceList } from "../inventory/types.js";
import { BUILT_IN_CHECKUPS, FALLBACK_KIND } from "../vendors/built-in-checkups.js";
import type { Checkup, Exam } from "../vendors/checkup.js";
import type { Vendor } from "../vendors/vendor.js";
import { findInterpreter, type Interpreter } from "./python/interpreter.js";

/** One kind of device, with all that is known of it here. */
export interface Subject {
  vendor: Vendor;
  checkup: Checkup;
  exam: Exam;
  /**
   * Those that a job would have: the enclosing lease's, or else a scheduler's, or else all.
   * Empty if the kind is not being examined.
   */
  devices: (FoundDevice & { listed: Device })[];
}

/** All that the checks look at, gathered once. */
export interface Survey {
  machine: Machine;
  listing: DeviceList;
  interpreter: Interpreter;
  inContainer: boolean;
  /** The devices of the enclosing lease. */
  leased: string[];
  /** Every kind that chipmux knows. */
  subjects: Subject[];
}

export async function takeSurvey(machine: Machine, options: { kind?: string; python?: string }): Promise<Survey> {
  const leased = splitList(machine.env.CHIPMUX_DEVICES);
  const [interpreter, { found, listing }] = await Promise.all([
    findInterpreter(machine.env, options.python),
    findDevices(machine, options.kind, leased),
  ]);
  const inContainer = isContainer(machine);
  const byVendor = groupBy(found, ({ vendor }) => vendor);
  const subjects = (await loadVendors(machine)).map((vendor): Subject => {
    const all = byVendor.get(vendor) ?? [];
    const ours = all.filter(({ id }) => leased.includes(id));
    const shown = all.filter(({ device }) => !device.hiddenBy);
    const { slice } = listing;
    return {
      vendor,
      checkup: BUILT_IN_CHECKUPS.get(vendor.kind) ?? { noun: vendor.kind, frameworks: [], checks: [], symptoms: [] },
      exam: { host: machine, all: all.map(({ device }) => device), slice, inContainer, python: interpreter.python },
      devices: ([ours, shown].find(({ length }) => length > 0) ?? all).flatMap((device) => {
        const listed = listing.devices.find(({ id }) => id === device.id);
        return listed ? { ...device, listed } : [];
      }),
    };
  });
  return { machine, listing, interpreter, inContainer, leased, subjects };
}

/** Those of the named kind, or else of the enclosing lease's, or else every accelerator, or else the CPU's. */
async function findDevices(machine: Machine, named: string | undefined, leased: string[]) {
  const vendors = await loadVendors(machine);
  const enclosing = vendors.find(({ kind }) => kind === kindOf(leased[0] ?? ""))?.kind;
  const of = async (kind?: string) => ({
    found: await discover(machine, kind === undefined ? undefined : [kind]),
    listing: await takeSnapshot(machine, { kind }),
  });
  const devices = await of(named ?? enclosing);
  return devices.found.length > 0 || named !== undefined ? devices : of(FALLBACK_KIND);
}

function isContainer(machine: Machine): boolean {
  const hasMarker = ["/.dockerenv", "/run/.containerenv"].some((path) => machine.access(path) !== "missing");
  // A simulated host is not the container that it may have been built in.
  const variables = machine.simulated ? [] : ["container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER"];
  return hasMarker || variables.some((name) => machine.env[name]);
}
