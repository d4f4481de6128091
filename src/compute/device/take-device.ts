import type { Machine } from "../../host/machine.js";
import { type Claim, readLeases } from "../../inventory/claims.js";
import { discover, type FoundDevice, kindOf, pickDevices } from "../../inventory/discovery.js";
import { describeHolder, findHolders } from "../../inventory/holders.js";
import { acquire } from "../../lease/acquire.js";
import { applyAttachment, attach, leaseVariable } from "../../lease/attach.js";
import { DeviceLocks } from "../../lease/device-locks.js";
import { findEnclosingLease } from "../../lease/enclosing.js";
import { type Request, resolveRequest } from "../../lease/request.js";
import type { LeaseFacts } from "../driver.js";
import type { LeasedDevice } from "./lease.js";
import { OPENING_NOTE, ownLeases } from "./own-leases.js";

type JoinedLease = Pick<Claim, "id" | "devices">;
type Taken = LeasedDevice & { fds: number[]; release(): void };

/**
 * Joins the lease that this process has on the device, or else takes one. It never waits.
 * @param isShareable The device is leased even if a library in this process has it open already.
 */
export async function takeDevice(machine: Machine, id: string, command: string, isShareable: boolean): Promise<Taken> {
  const joined = await joinCoveringLease(machine, id);
  if (joined) return joined;
  const request = await resolveRequest(machine, { devices: [id], wait: false, note: OPENING_NOTE });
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
  // Taking a lease discovers the devices too, so they are discovered here only if there may be a lease to join.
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
  lease: JoinedLease,
  isInherited: boolean,
): Promise<Taken | undefined> {
  const [found] = pickDevices(all, [id]) as [FoundDevice];
  const leased = pickDevices(all, lease.devices);
  const request = { machine, vendor: found.vendor, all, isolated: false, joinSlice: false };
  const env = isInherited ? machine.env : applyAttachment(machine.env, await attach(request, leased));
  const facts = await factsOf(machine, lease, leased, found);
  const locks = new DeviceLocks(machine);
  const release = () => locks.release();
  let joined = false;
  try {
    joined = locks.join(found, lease.id);
  } finally {
    if (!joined) release();
  }
  return joined ? { id, env, lease: facts, fds: locks.fds, release } : undefined;
}

/** @param opened The one of the `leased` devices that is being opened. */
async function factsOf(
  machine: Machine,
  lease: JoinedLease,
  leased: FoundDevice[],
  opened: FoundDevice,
): Promise<LeaseFacts> {
  const leases = readLeases(machine);
  const passedOn = leases.flatMap(({ within, devices }) => (within.includes(lease.id) ? devices : []));
  const others = leased.filter((each) => each !== opened && !passedOn.includes(each.id));
  const { byDevice } = await findHolders(machine, leased, leases);
  const holders = [...byDevice].flatMap(([device, found]) =>
    found.filter(({ pid }) => pid !== process.pid).map((holder) => ({ device, ...describeHolder(machine, holder) })),
  );
  const otherPci = others.flatMap(({ device }) => device.pci ?? []);
  return { pci: opened.device.pci, otherPci, devices: lease.devices, holders };
}
