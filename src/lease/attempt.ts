import { ChipmuxError } from "../common/errors.js";
import type { AwaitedLock } from "../host/lock-wait.js";
import { ownUid } from "../host/users.js";
import { type Claim, type ClaimRecord, type Claims, readClaims } from "../inventory/claims.js";
import { type FoundDevice, pickDevices } from "../inventory/discovery.js";
import { findHolders, type Sighting } from "../inventory/holders.js";
import { competes } from "../inventory/queue.js";
import { DeviceLocks } from "./device-locks.js";
import { place } from "./placement.js";
import type { Request } from "./request.js";

export interface Won {
  devices: FoundDevice[];
  locks: DeviceLocks;
  /** The ids of our own leases that the devices came out of. */
  within: string[];
}

/** What keeps one device from a request. */
export type Obstacle =
  | { type: "promised"; ticket: Claim }
  | { type: "leased"; lock: AwaitedLock; lease?: Claim }
  | { type: "open"; holders: Sighting[] };

export interface Blocked {
  /** By device id. Every valid set has at least one. */
  obstacles: Map<string, Obstacle>;
  /** Few enough to watch cheaply, yet nothing can be granted until one of them has gone. */
  decisive: Map<string, Obstacle>;
}

/** The requests that came earlier and want some of the same devices, in order. */
export function ticketsAhead({ tickets }: Claims, ours: ClaimRecord): Claim[] {
  return tickets.filter((ticket) => ticket.order < ours.order && competes(ticket, ours));
}

/** One try for all the devices or none. Records steer the choice and the order; only the locks decide. */
export async function attempt(request: Request, ours: ClaimRecord): Promise<Won | Blocked> {
  const { machine, candidates, count, shapes } = request;
  const claims = readClaims(machine);
  const outer = outerLeases(request, ours, claims.leases);
  const leaseOn = (id: string) =>
    claims.leases.findLast(({ devices, within }) => {
      const outerId = outer.get(id)?.id;
      return devices.includes(id) && (outerId === undefined || within.includes(outerId));
    });

  const obstacles = promisedDevices(claims, ours, outer);
  const likelyTaken = new Set(ours.devices.filter(leaseOn));
  const preferred = new Set(outer.keys());
  const choose = () => {
    const open = candidates.flatMap(({ id, device }) => (obstacles.has(id) ? [] : { id, numaNode: device.numaNode }));
    const likelyFree = open.filter(({ id }) => !likelyTaken.has(id));
    return place({ count, shapes, preferred, free: likelyFree }) ?? place({ count, shapes, preferred, free: open });
  };

  for (let ids = choose(); ids; ids = choose()) {
    const devices = pickDevices(candidates, ids);
    const locks = new DeviceLocks();
    let won = false;
    try {
      for (const device of devices) {
        const lock = locks.take(device, outer.get(device.id));
        if (lock) obstacles.set(device.id, { type: "leased", lock, lease: leaseOn(device.id) });
      }
      if (ids.some((id) => obstacles.has(id))) continue;

      // Looked for under the locks, so that a survivor of the last lease cannot be missed.
      for (const [id, holders] of (await findHolders(machine, request.all, claims.leases)).byDevice) {
        if (holders.length === 0) continue;
        if (request.adopt && holders.every(({ process }) => process?.uid === ownUid())) preferred.add(id);
        else if (ids.includes(id)) obstacles.set(id, { type: "open", holders });
        else likelyTaken.add(id);
      }
      // What the scan has shown may make another set the better choice.
      won = choose()?.join() === ids.join();
      if (won) return { devices, locks, within: [...new Set(ids.flatMap((id) => outer.get(id)?.id ?? []))] };
    } finally {
      if (!won) locks.release();
    }
  }
  return { obstacles, decisive: decisiveObstacles(request, obstacles) };
}

function decisiveObstacles({ candidates, count, shapes }: Request, obstacles: Map<string, Obstacle>) {
  const decisive = new Map(obstacles);
  // Holders without a lease can only be polled, so they are the first to be dropped.
  const pollable = ([, { type }]: [string, Obstacle]) => (type === "open" ? 0 : 1);
  for (const [id, obstacle] of [...obstacles].sort((a, b) => pollable(a) - pollable(b))) {
    decisive.delete(id);
    if (place({ count, shapes, free: candidates.filter((device) => !decisive.has(device.id)) }))
      decisive.set(id, obstacle);
  }
  return decisive;
}

/** Device id → the lease that it would come out of: the one this process runs under, or else this user's holds. */
function outerLeases({ parent }: Request, ours: ClaimRecord, leases: readonly Claim[]): Map<string, Claim> {
  if (parent && !leases.some(({ id }) => id === parent.id)) {
    throw new ChipmuxError("LEASE_ENDED", `the enclosing lease, ${parent.id}, has ended`, "Run the command again.");
  }
  const isOwnHold = ({ type, uid, within }: Claim) => type === "hold" && uid === ownUid() && within.length === 0;
  const outer = parent ? [parent] : ours.type === "hold" ? [] : leases.filter(isOwnHold);
  return new Map(outer.flatMap((lease) => lease.devices.map((id) => [id, lease])));
}

/** Each device that an earlier request wants, with the nearest such request. */
function promisedDevices(claims: Claims, ours: ClaimRecord, outer: Map<string, Claim>): Map<string, Obstacle> {
  const promised = new Map<string, Obstacle>();
  for (const ticket of ticketsAhead(claims, ours)) {
    // Whoever waits for a hold to end must not keep its owner from using it meanwhile.
    const sharesOurHolds = ours.within.length > 0 || (ticket.uid === ownUid() && ticket.type !== "hold");
    for (const id of ticket.devices) {
      if (ours.devices.includes(id) && (sharesOurHolds || !outer.has(id)))
        promised.set(id, { type: "promised", ticket });
    }
  }
  return promised;
}
