import { closeSync } from "node:fs";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural, splitList } from "../../common/text.js";
import { openRegularFile, tryLock } from "../../host/flock.js";
import type { Machine } from "../../host/machine.js";
import { liveProcesses } from "../../host/processes.js";
import { type Claim, readClaims } from "../../inventory/claims.js";
import { discover, type FoundDevice, idsOf, kindOf, pickDevices } from "../../inventory/discovery.js";
import { describeHolder, findHolders } from "../../inventory/holders.js";
import { loadVendors } from "../../inventory/registry.js";
import { acquire } from "../../lease/acquire.js";
import { applyAttachment, attach, leaseVariable, UNRECORDED } from "../../lease/attach.js";
import { resolveRequest } from "../../lease/request.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import type { ClaimedDevice } from "./claim.js";

/** Marks the lease that opening a device takes, which must not change what a number means. */
const NOTE = "opened as an Accelerator";
const USE_THE_CPU = `To compute on the CPU, name it: "${HOST_DEVICE}".`;

type Taken = ClaimedDevice & { release(): void };

/** Joins the lease that this process has on the device, or else takes one. It never waits. */
export async function takeDevice(machine: Machine, id: string, command: string): Promise<Taken> {
  const { leases, own, inherited } = await readLeases(machine);
  const ownDevices = own.findLast(({ devices }) => devices.includes(id))?.devices;
  const covering =
    ownDevices ?? (inherited.includes(id) ? inherited.filter((other) => kindOf(other) === kindOf(id)) : undefined);
  const joined = covering && (await joinLease(machine, id, covering, leases, ownDevices === undefined));
  if (joined) return joined;
  const request = await resolveRequest(machine, { devices: [id], wait: false, note: NOTE });
  const { env, devices, release } = await acquire(request, { type: "library", command });
  return { id, env, lease: { pci: devices[0]?.device.pci, devices: [id], holders: [] }, release };
}

/** Undefined if the lease has just ended. An inherited lease has already set up the environment. */
async function joinLease(
  machine: Machine,
  id: string,
  ids: string[],
  leases: readonly Claim[],
  isInherited: boolean,
): Promise<Taken | undefined> {
  const all = await discover(machine, [kindOf(id)]);
  const [{ vendor, device, lockPath }] = pickDevices(all, [id]) as [FoundDevice];
  const request = { machine, vendor, all, isolated: false, joinSlice: false };
  const env = isInherited ? machine.env : applyAttachment(machine.env, await attach(request, pickDevices(all, ids)));
  const { byDevice } = await findHolders(machine, pickDevices(all, ids), leases);
  const holders = [...byDevice].flatMap(([where, sightings]) =>
    sightings
      .filter(({ pid }) => pid !== process.pid)
      .map((holder) => ({ device: where, ...describeHolder(machine, holder) })),
  );
  // A share of our own keeps the device taken for as long as it is open, should that lease end first.
  const fd = openRegularFile(lockPath as string);
  if (tryLock(fd, "shared"))
    return { id, env, lease: { pci: device.pci, devices: ids, holders }, release: () => closeSync(fd) };
  closeSync(fd);
  return undefined;
}

async function readLeases(machine: Machine): Promise<{ leases: Claim[]; own: Claim[]; inherited: string[] }> {
  const { leases } = readClaims(machine);
  const startTick = liveProcesses.stat(process.pid)?.startTick;
  const own = leases.filter((lease) => lease.pid === process.pid && lease.startTick === startTick);
  return { leases, own, inherited: await inheritedDevices(machine, leases) };
}

/** The devices of the leases that this process runs under. */
async function inheritedDevices(machine: Machine, leases: readonly Claim[]): Promise<string[]> {
  return (await loadVendors(machine)).flatMap(({ kind }) => {
    const id = machine.env[leaseVariable(kind)];
    if (id === UNRECORDED) return splitList(machine.env.CHIPMUX_DEVICES).filter((device) => kindOf(device) === kind);
    return leases.find((lease) => lease.id === id)?.devices ?? [];
  });
}

/**
 * Counts the accelerators that this process has leased, or else those of the lease that it runs under, or the host's.
 * A host's go by the numbers of their nodes, where the vendor's own API does.
 */
export async function nthAccelerator(machine: Machine, n: number): Promise<string> {
  const { own, inherited } = await readLeases(machine);
  const asked = own.flatMap(({ note, devices }) => (note === NOTE ? [] : devices));
  const found = await discover(machine);
  const present = idsOf(found);
  const ours = [asked, inherited]
    .map((ids) => present.filter((id) => ids.includes(id)))
    .find(({ length }) => length > 0);
  // As the runtimes do, this skips what a scheduler's variable hides and what a container was not given.
  const shown = found.filter(({ device, unusable }) => !device.hiddenBy && !(unusable && device.nodes.length === 0));
  const ids = ours ?? (shown.length > 0 ? idsOf(shown) : present);
  if (ids.length === 0) throw new ChipmuxError("NO_ACCELERATOR", "this host has no accelerator", USE_THE_CPU);
  const kinds = [...new Set(ids.map(kindOf))];
  if (kinds.length > 1) {
    throw usageError(
      `a number cannot choose between ${kinds.join(" and ")} devices`,
      `Give an id, such as "${ids[0]}".`,
    );
  }
  const numbered =
    ours || found.some(({ device }) => device.hiddenBy)
      ? undefined
      : found.find(({ device }) => "number" in device && device.number === n);
  const id = numbered?.id ?? ids[n];
  if (id) return id;
  const have = `${ours ? "this process has leased" : "this host has"} ${plural(ids.length, "accelerator")}`;
  throw new ChipmuxError(
    "NO_SUCH_DEVICE",
    `there is no accelerator ${n}: ${have}`,
    `They count from 0: ${ids.join(", ")}.`,
  );
}
