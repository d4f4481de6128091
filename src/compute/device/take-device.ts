import { groupBy } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { plural } from "../../common/text.js";
import type { Machine } from "../../host/machine.js";
import { ownProcessId } from "../../host/processes.js";
import { type Claim, readLeases } from "../../inventory/claims.js";
import { discover, type FoundDevice, idsOf, kindOf, pickDevices } from "../../inventory/discovery.js";
import { describeHolder, findHolders } from "../../inventory/holders.js";
import { acquire } from "../../lease/acquire.js";
import { applyAttachment, attach, leaseVariable } from "../../lease/attach.js";
import { DeviceLocks } from "../../lease/device-locks.js";
import { findEnclosingLease } from "../../lease/enclosing.js";
import { type Request, resolveRequest } from "../../lease/request.js";
import { HOST_DEVICE } from "../drivers/host-device.js";
import type { LeasedDevice } from "./lease.js";

/** Marks the lease that opening a device takes, which must not change what a number means. */
const NOTE = "opened as an Accelerator";
const USE_THE_CPU = `To compute on the CPU, name it: "${HOST_DEVICE}".`;

type Taken = LeasedDevice & { fds: number[]; release(): void };

/**
 * Joins the lease that this process has on the device, or else takes one. It never waits.
 * @param isShareable It is taken even if this process has it open already.
 */
export async function takeDevice(machine: Machine, id: string, command: string, isShareable: boolean): Promise<Taken> {
  const joined = await joinCoveringLease(machine, id);
  if (joined) return joined;
  const request = await resolveRequest(machine, { devices: [id], wait: false, note: NOTE });
  const take = (adopt: boolean) => acquire({ ...request, adopt }, { type: "library", command });
  const { env, devices, lease, release } = await take(false).catch(async (error) => {
    if (isShareable && error?.code === "DEVICES_BUSY" && (await isUsedOnlyByUs(request, id))) return take(true);
    throw error;
  });
  return { id, env, lease: { pci: devices[0]?.device.pci, devices: [id], holders: [] }, fds: lease.fds, release };
}

async function isUsedOnlyByUs({ machine, all }: Request, id: string): Promise<boolean> {
  const { byDevice } = await findHolders(machine, pickDevices(all, [id]), readLeases(machine));
  const holders = byDevice.get(id) ?? [];
  return holders.length > 0 && holders.every(({ pid }) => pid === process.pid);
}

/** Undefined if this process has no lease on the device, whether its own or inherited. */
async function joinCoveringLease(machine: Machine, id: string): Promise<Taken | undefined> {
  const kind = kindOf(id);
  const own = ownLeases(machine).findLast(({ devices }) => devices.includes(id));
  // Taking a lease discovers the devices too, so this does only where there may be one to join.
  if (!own && !machine.env[leaseVariable(kind)]) return undefined;
  const all = await discover(machine, [kind]);
  const covering = own ?? findEnclosingLease(machine, kind, all);
  return covering?.devices.includes(id) ? joinLease(machine, all, id, covering, own === undefined) : undefined;
}

/** Undefined if the lease has just ended. An inherited lease has already set up the environment. */
async function joinLease(
  machine: Machine,
  all: FoundDevice[],
  id: string,
  lease: Pick<Claim, "id" | "devices">,
  isInherited: boolean,
): Promise<Taken | undefined> {
  const [found] = pickDevices(all, [id]) as [FoundDevice];
  const leased = pickDevices(all, lease.devices);
  const request = { machine, vendor: found.vendor, all, isolated: false, joinSlice: false };
  const env = isInherited ? machine.env : applyAttachment(machine.env, await attach(request, leased));
  const leases = readLeases(machine);
  const passedOn = leases.flatMap(({ within, devices }) => (within.includes(lease.id) ? devices : []));
  const otherPci = leased.flatMap((other) =>
    other === found || passedOn.includes(other.id) ? [] : (other.device.pci ?? []),
  );
  const { byDevice } = await findHolders(machine, leased, leases);
  const holders = [...byDevice].flatMap(([where, found]) =>
    found
      .filter(({ pid }) => pid !== process.pid)
      .map((holder) => ({ device: where, ...describeHolder(machine, holder) })),
  );
  const locks = new DeviceLocks(machine);
  const release = () => locks.release();
  let joined = false;
  try {
    joined = locks.join(found, lease.id);
  } finally {
    if (!joined) release();
  }
  if (!joined) return undefined;
  return {
    id,
    env,
    lease: { pci: found.device.pci, otherPci, devices: lease.devices, holders },
    fds: locks.fds,
    release,
  };
}

function ownLeases(machine: Machine): Claim[] {
  const { pid, startTick } = ownProcessId();
  return readLeases(machine).filter((lease) => lease.pid === pid && lease.startTick === startTick);
}

/** The devices of the leases that this process runs under. */
function inheritedDevices(machine: Machine, found: FoundDevice[]): string[] {
  const byKind = [...groupBy(found, ({ vendor }) => vendor.kind)];
  return byKind.flatMap(([kind, all]) => findEnclosingLease(machine, kind, all)?.devices ?? []);
}

/**
 * Counts the accelerators that this process has leased, or else those of the lease that it runs under, or the host's.
 * A host's go by the numbers of their nodes, where the vendor's own API does.
 */
export async function nthAccelerator(machine: Machine, n: number): Promise<string> {
  const asked = ownLeases(machine).flatMap(({ note, devices }) => (note === NOTE ? [] : devices));
  const found = await discover(machine);
  const present = idsOf(found);
  const ours = [asked, inheritedDevices(machine, found)]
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
