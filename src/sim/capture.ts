import { lstatSync, readlinkSync } from "node:fs";
import { resolve } from "node:path";
import * as v from "valibot";
import { groupBy } from "../common/collections.js";
import { orUndefined } from "../common/errors.js";
import { packageVersion } from "../common/package.js";
import type { Environment } from "../host/host.js";
import { discover, type FoundDevice } from "../inventory/discovery.js";
import { takeSnapshot } from "../inventory/snapshot.js";
import type { DeviceList } from "../inventory/types.js";
import { callVendor, orWarning } from "../inventory/vendor-call.js";
import { BUILT_IN_CHECKUPS } from "../vendors/built-in-checkups.js";
import { DRIVER_VERSION_FILE } from "../vendors/cuda/gpu.js";
import { TPU_ENV_FILES } from "../vendors/tpu/identity.js";
import type { Vendor } from "../vendors/vendor.js";
import { CAPTURE_VERSION, type Capture, type Entry } from "./capture-file.js";
import { processEntries } from "./captured-processes.js";
import { findSerials, maskIdentifiers, maskListing, userMask } from "./masking.js";
import { withoutGpuSelection } from "./real-gpus.js";
import { RecordingMachine } from "./recording-machine.js";
import { linkText } from "./tree.js";

const MOST_LINK_HOPS = 40;

/** Records this host for replay, with nothing private in it. */
export async function captureHost(env: Environment, warn: (message: string) => void): Promise<Capture> {
  // A selection would keep NVML from being asked about the other MIG instances.
  const machine = new RecordingMachine(withoutGpuSelection(env));
  const listing = await takeSnapshot(machine, {});
  const found = await discover(machine);
  await discover(machine, ["cpu"]);
  await Promise.all(
    Array.from(
      groupBy(found, ({ vendor }) => vendor),
      ([vendor, own]) => rehearse(machine, vendor, own),
    ),
  );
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
      ...processEntries(machine, found, listing, maskUser),
    },
    answers: machine.answers(),
    listing: maskListing(listing, maskUser),
  };
  return maskIdentifiers(capture, findSerials(listing, machine.texts));
}

/** Asks what `run` and `doctor` would ask beyond a listing. It takes no lease. */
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
}

function fileEntries(machine: RecordingMachine): Record<string, Entry> {
  const entries: Record<string, Entry> = {};
  const isPrivate = (path: string) => TPU_ENV_FILES.some((file) => file === path);
  for (const path of [...machine.touched].filter((path) => !isPrivate(path))) recordPath(machine, path, entries);
  return entries;
}

/** Follows `path` a component at a time, recording each link on the way and whatever it ends in. */
function recordPath(machine: RecordingMachine, path: string, entries: Record<string, Entry>): void {
  let reached = "/";
  let rest = path.split("/").filter(Boolean);
  for (let hops = 0; rest.length > 0 && hops < MOST_LINK_HOPS; ) {
    const current = resolve(reached, rest.shift() as string);
    const stats = orUndefined(() => lstatSync(machine.root + current));
    if (!stats || current.startsWith("/run/")) return;
    if (stats.isSymbolicLink()) {
      const target = resolve(reached, readlinkSync(machine.root + current));
      entries[current] = { type: "link", target: linkText(current, target) };
      rest = [...target.split("/").filter(Boolean), ...rest];
      reached = "/";
      hops++;
    } else if (stats.isDirectory()) {
      if (rest.length === 0) entries[current] = { type: "folder" };
      reached = current;
    } else {
      const text = machine.texts.get(path);
      // A node gets this user's access as its mode, since a replay has other owners.
      const mode = current.startsWith("/dev/") ? (machine.access(current) === "ok" ? 0o666 : 0) : stats.mode & 0o666;
      if (text !== undefined) entries[current] = { type: "file", text: `${text}\n` };
      else entries[current] ??= { type: "file", text: "", mode };
      return;
    }
  }
}

/** The slice may have come from variables or the metadata server, and its real file names the project and hosts. */
function sliceEntries({ slice }: DeviceList): Record<string, Entry> {
  if (!slice) return {};
  const settings = {
    ACCELERATOR_TYPE: slice.type,
    TOPOLOGY: slice.topology,
    HOST_BOUNDS: slice.hosts && `${slice.hosts},1,1`,
    WORKER_ID: slice.workerId,
  };
  const lines = Object.entries(settings).flatMap(([key, value]) => (value === undefined ? [] : `${key}: '${value}'\n`));
  return { [TPU_ENV_FILES[0]]: { type: "file", text: lines.join("") } };
}
