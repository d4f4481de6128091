import { ChipmuxError } from "../common/errors.js";
import type { AwaitedLock } from "../host/lock-wait.js";
import { ownUid } from "../host/users.js";
import { type Claim, type ClaimRecord, type Claims, readClaims } from "../inventory/claims.js";
import { type FoundDevice, pickDevices } from "../inventory/discovery.js";
import { findHolders, type Sighting } from "../inventory/holders.js";
import { DeviceLocks } from "./device-locks.js";
import { place } from "./placement.js";
import { ownHolds, promisedDevices } from "./promises.js";
import type { Request } from "./request.js";

export interface Won {
  devices: FoundDevice[];
  locks: DeviceLocks;
  /** The ids of our own leases that the devices came out of, at any depth. */
  within: string[];
}

/** What keeps one device from a request. */
export type Obstacle =
  | { type: "promised"; ticket: Claim }
  | { type: "leased"; lock: AwaitedLock; lease?: Claim }
  | { type: "open"; holders: Sighting[]; insideLease: boolean };

export interface Blocked {
  /** By device id. Every valid set has at least one. */
  obstacles: Map<string, Obstacle>;
  /** Few enough to watch cheaply, yet short of a new hold, nothing can be granted until one has gone. */
  decisive: Map<string, Obstacle>;
  /** The ids of the holds that this user had at the time. */
  knownHolds: string[];
}

/** One try for all the devices or none. Records steer the choice and the order; only the locks decide. */
export async function attempt(request: Request, ours: ClaimRecord): Promise<Won | Blocked> {
  const { machine, candidates, count, shapes } = request;
  const claims = readClaims(machine);
  const outer = outerLeases(request, ours, claims);
  const ancestorsOf = (id: string) =>
    claims.leases.filter((lease) => outer.get(id)?.within.includes(lease.id) && lease.devices.includes(id));
  const leaseOn = (id: string) =>
    claims.leases.findLast(({ devices, within }) => {
      const outerId = outer.get(id)?.id;
      return devices.includes(id) && (outerId === undefined || within.includes(outerId));
    });

  const adoptable = request.adopt ? await adoptableDevices(request, claims) : [];
  const promised = promisedDevices(claims, ours, new Set(request.parent ? [] : outer.keys()));
  // Nobody in line can have a device while we have it open, so adopting it takes nothing from them.
  for (const id of adoptable) promised.delete(id);
  const obstacles = new Map<string, Obstacle>([...promised].map(([id, ticket]) => [id, { type: "promised", ticket }]));
  const likelyTaken = new Set(ours.devices.filter(leaseOn));
  const preferred = new Set([...outer.keys(), ...adoptable]);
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
        const lock = locks.take(device, outer.get(device.id), ancestorsOf(device.id));
        if (lock) obstacles.set(device.id, { type: "leased", lock, lease: leaseOn(device.id) });
      }
      if (ids.some((id) => obstacles.has(id))) continue;

      // Looked for under the locks, so that a survivor of the last lease cannot be missed.
      for (const [id, holders] of (await findHolders(machine, request.all, claims.leases)).byDevice) {
        if (holders.length === 0 || (request.adopt && isAdoptable(holders))) continue;
        if (ids.includes(id)) obstacles.set(id, { type: "open", holders, insideLease: outer.has(id) });
        else likelyTaken.add(id);
      }
      // What the scan has shown may make another set the better choice.
      won = choose()?.join() === ids.join();
      const enclosing = ids.flatMap((id) => [outer.get(id) ?? [], ancestorsOf(id)].flat());
      if (won) return { devices, locks, within: [...new Set(enclosing.map(({ id }) => id))] };
    } finally {
      if (!won) locks.release();
    }
  }
  return {
    obstacles,
    decisive: decisiveObstacles(request, obstacles),
    knownHolds: ownHolds(claims).map(({ id }) => id),
  };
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
function outerLeases({ parent }: Request, ours: ClaimRecord, claims: Claims): Map<string, Claim> {
  if (parent && !claims.leases.some(({ id }) => id === parent.id)) {
    throw new ChipmuxError("LEASE_ENDED", `the enclosing lease, ${parent.id}, has ended`, "Run the command again.");
  }
  const outer = parent ? [parent] : ours.type === "hold" ? [] : ownHolds(claims);
  return new Map(outer.flatMap((lease) => lease.devices.map((id) => [id, lease])));
}

async function adoptableDevices({ machine, all }: Request, { leases }: Claims): Promise<string[]> {
  const { byDevice } = await findHolders(machine, all, leases);
  return [...byDevice].flatMap(([id, holders]) => (isAdoptable(holders) ? id : []));
}

export function isAdoptable(holders: readonly Sighting[]): boolean {
  return holders.length > 0 && holders.every(({ process }) => process?.uid === ownUid());
}
