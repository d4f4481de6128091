import * as v from "valibot";
import { groupBy } from "../common/collections.js";
import { packageVersion } from "../common/package.js";
import type { Environment } from "../host/host.js";
import { readLeases } from "../inventory/claims.js";
import { discover, type FoundDevice } from "../inventory/discovery.js";
import { findHolders } from "../inventory/holders.js";
import { takeReadings } from "../inventory/readings.js";
import { takeSnapshot } from "../inventory/snapshot.js";
import { callVendor, orWarning } from "../inventory/vendor-call.js";
import { BUILT_IN_CHECKUPS } from "../vendors/built-in-checkups.js";
import { DRIVER_VERSION_FILE } from "../vendors/cuda/gpu.js";
import type { Vendor } from "../vendors/vendor.js";
import { CAPTURE_VERSION, type Capture } from "./capture-file.js";
import { fileEntries, sliceEntries } from "./captured-files.js";
import { processEntries } from "./captured-processes.js";
import { findSerials, maskIdentifiers, maskListing, userMask } from "./masking.js";
import { withoutGpuSelection } from "./real-gpus.js";
import { RecordingMachine } from "./recording-machine.js";

/** Records this host for replay, with nothing private in it. */
export async function captureHost(env: Environment, warn: (message: string) => void): Promise<Capture> {
  // A selection would keep NVML from being asked about the other MIG instances.
  const machine = new RecordingMachine(withoutGpuSelection(env));
  // All is asked of one look at the devices, since a library may give other handles each time.
  const found = await discover(machine);
  const leases = readLeases(machine);
  const scan = await findHolders(machine, found, leases);
  await takeReadings(machine, found, scan, leases);
  await Promise.all(
    Array.from(
      groupBy(found, ({ vendor }) => vendor),
      ([vendor, own]) => rehearse(machine, vendor, own),
    ),
  );
  const answers = machine.finishRecordingCalls();
  const listing = await takeSnapshot(machine, {});
  await discover(machine, ["cpu"]);
  // The doctor reads it only where a framework is installed.
  machine.read(DRIVER_VERSION_FILE);
  for (const omission of machine.omissions) warn(omission);

  const maskUser = userMask();
  const capture: Capture = {
    format: "chipmux-capture",
    version: CAPTURE_VERSION,
    chipmux: packageVersion(),
    entries: {
      ...fileEntries(machine),
      ...sliceEntries(listing),
      ...processEntries(machine, found, scan, maskUser),
    },
    answers,
    listing: maskListing(listing, machine.processes, maskUser),
  };
  return maskIdentifiers(capture, findSerials(listing, machine.texts));
}

/** Asks what `run` and `doctor` would ask besides holders and readings. It takes no lease. */
async function rehearse(host: RecordingMachine, vendor: Vendor, found: FoundDevice[]): Promise<void> {
  const attempt = (ask: () => unknown) => orWarning(host, callVendor(vendor, "capturing", v.unknown(), ask));
  const all = found.map(({ device }) => device);
  const usable = found.flatMap(({ device, unusable }) => (unusable ? [] : device));
  const attach = async (devices: typeof all) => {
    const { sharedNodes = [] } = await vendor.attach(host, { devices, all, isolated: false, joinSlice: false });
    for (const node of sharedNodes) host.access(node);
  };
  // The other checks are about the caller's variables, packages and disks.
  const checks = BUILT_IN_CHECKUPS.get(vendor.kind)?.checks.filter(({ id }) => id.startsWith(`${vendor.kind}.`));
  for (const devices of [...usable.map((device) => [device]), usable]) {
    if (devices.length > 0) await attempt(() => attach(devices));
  }
  for (const check of checks ?? []) await attempt(() => check.run({ host, all, inContainer: false }));
  await attempt(() => vendor.checks?.(host, all));
  await attempt(() => vendor.slice?.(host, all));
}
