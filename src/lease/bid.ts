import { ChipmuxError } from "../common/errors.js";
import { findLineage } from "../host/lineage.js";
import { ownUid } from "../host/users.js";
import { type Claim, type Claims, readLeases } from "../inventory/claims.js";
import { type FoundDevice, idsOf, pickDevices } from "../inventory/discovery.js";
import { type FoundHolder, findHolders, type HolderScan } from "../inventory/holders.js";
import type { ClaimRecord } from "../inventory/record.js";
import { DeviceLocks, devicesOfLease } from "./device-locks.js";
import { place } from "./placement.js";
import { ownHolds, promisedDevices } from "./promises.js";
import type { Request } from "./request.js";
import { type FullShare, Share } from "./share.js";
import { findHoldersAgain, probeNodes } from "./vacancy.js";

export interface Won {
  devices: FoundDevice[];
  locks: DeviceLocks;
  /** The ids of our own leases that the devices came out of, at any depth. */
  within: string[];
}

/** What keeps one device from a request. */
export type Obstacle =
  | { type: "promised"; ticket: Claim }
  /** `confirmed` is whether the locks bear the record out, so that its end is worth waiting for. */
  | { type: "leased"; lease?: Claim; confirmed?: boolean }
  /** With no holders, the kernel says that it is open but not by whom. */
  | { type: "open"; holders: FoundHolder[]; insideLease: boolean }
  | { type: "unchecked" }
  /** Found only on opening it. No wait would help. */
  | { type: "unusable"; reason: string };

export interface Blocked {
  /** By device id. Unless the user's share is full, every valid set has at least one. */
  obstacles: Map<string, Obstacle>;
  fullShare?: FullShare;
}

export interface Bidder {
  /** The id that its lease will have. */
  id: string;
  record: ClaimRecord;
}

/** One try for all the devices or none. Records steer the choice and the order; only the kernel's answers grant. */
export function bid(request: Request, bidder: Bidder, claims: Claims): Promise<Won | Blocked> {
  return new Bid(request, bidder, claims).run();
}

class Bid {
  readonly #request: Request;
  readonly #bidder: Bidder;
  readonly #claims: Claims;
  /** Device id → the id of the lease that it would come out of. */
  readonly #outer: Map<string, string>;
  readonly #obstacles = new Map<string, Obstacle>();
  readonly #likelyTaken: Set<string>;
  readonly #preferred: Set<string>;
  readonly #share?: Share;
  #fullShare?: FullShare;

  constructor(request: Request, bidder: Bidder, claims: Claims) {
    this.#request = request;
    this.#bidder = bidder;
    this.#claims = claims;
    this.#outer = outerLeases(request, bidder.record, claims);
    this.#likelyTaken = new Set(idsOf(request.candidates).filter((id) => this.#recordedLeaseOn(id)));
    this.#preferred = new Set(this.#outer.keys());
    this.#share = Share.of(request, claims.leases);
  }

  async run(): Promise<Won | Blocked> {
    this.#yieldToEarlierRequests();
    if (this.#request.adopt) await this.#preferAdoptable();
    const idleInHolds = [...this.#outer.keys()].filter((id) => !this.#likelyTaken.has(id));
    this.#fullShare = this.#share?.refuse(this.#request.count - idleInHolds.length);
    for (let ids = this.#choose(); ids && !this.#fullShare; ids = this.#choose()) {
      const locks = new DeviceLocks(this.#request.machine);
      let won: Won | undefined;
      try {
        won = await this.#tryFor(pickDevices(this.#request.candidates, ids), locks);
      } finally {
        if (!won) locks.release();
      }
      if (won) return won;
    }
    return { obstacles: this.#obstacles, fullShare: this.#fullShare };
  }

  #yieldToEarlierRequests(): void {
    const held = new Set(this.#request.enclosing ? [] : this.#outer.keys());
    for (const [id, ticket] of promisedDevices(this.#claims, this.#bidder.record, held)) {
      this.#obstacles.set(id, { type: "promised", ticket });
    }
  }

  /** Nobody in line can have a device while we have it open, so adopting it takes nothing from them. */
  async #preferAdoptable(): Promise<void> {
    const { machine, all } = this.#request;
    for (const [id, holders] of (await findHolders(machine, all, this.#claims.leases)).byDevice) {
      if (!isAdoptable(holders)) continue;
      this.#obstacles.delete(id);
      this.#preferred.add(id);
    }
  }

  #choose(): readonly string[] | undefined {
    const { candidates, count, shapes, avoidance } = this.#request;
    const open = candidates.flatMap(({ id, device }) =>
      this.#obstacles.has(id) ? [] : { id, numaNode: device.numaNode },
    );
    const likelyFree = open.filter(({ id }) => !this.#likelyTaken.has(id));
    const terms = { count, shapes, preferred: this.#preferred };
    const others =
      avoidance && place({ ...terms, free: likelyFree.filter(({ id }) => !avoidance.disfavoured.includes(id)) });
    // At the user's limit, a held device that has failed it is better than none.
    const untried =
      others && !this.#share?.refuse(others.filter((id) => !this.#outer.has(id)).length) ? others : undefined;
    return untried ?? place({ ...terms, free: likelyFree }) ?? place({ ...terms, free: open });
  }

  /** Each check comes under the locks, so that what the last lease has left behind cannot be missed. */
  async #tryFor(devices: FoundDevice[], locks: DeviceLocks): Promise<Won | undefined> {
    const isBlocked = () => devices.some(({ id }) => this.#obstacles.has(id));
    for (const device of devices) this.#lock(device, locks);
    if (isBlocked()) return undefined;
    this.#fullShare = this.#share?.markAndCount(devices, locks);
    if (this.#fullShare) return undefined;

    const leases = readLeases(this.#request.machine);
    const around = leases.filter(({ id }) => devices.some((device) => locks.depthOf(device, id) !== undefined));
    this.#checkForSurvivors(
      devices,
      leases.filter((lease) => !around.includes(lease)),
    );
    if (isBlocked()) return undefined;

    this.#checkForOpeners(devices, await findHoldersAgain(this.#request, leases));
    // What the scan has shown may also make another set the better choice.
    if (this.#choose()?.join() !== idsOf(devices).join()) return undefined;
    const outerIds = devices.flatMap(({ id }) => this.#outer.get(id) ?? []);
    return { devices, locks, within: [...new Set([...outerIds, ...around.map(({ id }) => id).reverse()])] };
  }

  #lock(device: FoundDevice, locks: DeviceLocks): void {
    if (locks.take(device, this.#bidder.id, this.#outer.get(device.id))) return;
    const lease = this.#recordedLeaseOn(device.id);
    const confirmed = lease && locks.depthOf(device, lease.id) !== undefined;
    this.#obstacles.set(device.id, { type: "leased", lease, confirmed });
  }

  /** The innermost that is not one of those which we would take the device out of. */
  #recordedLeaseOn(deviceId: string): Claim | undefined {
    const outerId = this.#outer.get(deviceId);
    return this.#claims.leases.findLast(
      ({ devices, within }) => devices.includes(deviceId) && (outerId === undefined || within.includes(outerId)),
    );
  }

  /** A job keeps its devices while any of its processes lives, even if all that held its locks have been killed. */
  #checkForSurvivors(devices: FoundDevice[], lockless: Claim[]): void {
    for (const lease of lockless) {
      const shared = idsOf(devices).filter((id) => lease.devices.includes(id));
      if (shared.length === 0 || findLineage(lease.id).length === 0) continue;
      for (const id of shared) this.#obstacles.set(id, { type: "leased", lease });
    }
  }

  #checkForOpeners(devices: FoundDevice[], { byDevice, unchecked }: HolderScan): void {
    const { machine, adopt } = this.#request;
    for (const [id, holders] of byDevice) {
      if (unchecked.has(id)) this.#obstacles.set(id, { type: "unchecked" });
      if (unchecked.has(id) || (adopt && isAdoptable(holders))) continue;
      const ours = devices.find((device) => device.id === id);
      if (!ours && holders.length > 0) this.#likelyTaken.add(id);
      if (!ours) continue;
      const state = holders.length > 0 ? ({ type: "open" } as const) : probeNodes(machine, ours);
      if (state.type === "open") this.#obstacles.set(id, { type: "open", holders, insideLease: this.#outer.has(id) });
      if (state.type === "unusable") this.#obstacles.set(id, state);
    }
  }
}

/** The lease that this process runs under, or else this user's holds, by the ids of their devices. */
function outerLeases(
  { machine, enclosing, candidates }: Request,
  ours: ClaimRecord,
  claims: Claims,
): Map<string, string> {
  const outer = enclosing ? [enclosing] : ours.type === "hold" ? [] : ownHolds(claims);
  const pairs = outer.flatMap(({ id }) =>
    devicesOfLease(machine, candidates, id).map((device) => [device.id, id] as const),
  );
  if (!enclosing || pairs.length === candidates.length) return new Map(pairs);
  throw new ChipmuxError("LEASE_ENDED", `the enclosing lease, ${enclosing.id}, has ended`, "Run the command again.");
}

export function isAdoptable(holders: readonly FoundHolder[]): boolean {
  return holders.length > 0 && holders.every(({ process }) => process?.uid === ownUid());
}
