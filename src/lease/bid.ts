import { ChipmuxError } from "../common/errors.js";
import { findLineage } from "../host/lineage.js";
import { ownUid } from "../host/users.js";
import { type Claim, type Claims, readLeases } from "../inventory/claims.js";
import { type FoundDevice, idsOf, pickDevices } from "../inventory/discovery.js";
import { type FoundHolder, findHolders, type HolderScan } from "../inventory/holders.js";
import type { ClaimRecord } from "../inventory/record.js";
import { DeviceLocks, devicesOfLease } from "./device-locks.js";
import { type Placeable, place } from "./placement.js";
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
  /** It is `confirmed` if the locks agree with the record, so that its bell is worth listening to. */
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

/**
 * One try for all of a request's devices, or none. It never waits. The claims decide which set to try and whose turn it
 * is, but only the kernel's answers can win it.
 */
export function bid(request: Request, bidder: Bidder, claims: Claims): Promise<Won | Blocked> {
  return new Bid(request, bidder, claims).run();
}

export function isWon(outcome: Won | Blocked): outcome is Won {
  return "locks" in outcome;
}

class Bid {
  readonly #request: Request;
  readonly #bidder: Bidder;
  readonly #claims: Claims;
  /** Device id → the id of the lease that it would come out of: the enclosing one, or a hold of this user's. */
  readonly #sources: Map<string, string>;
  /** Each set that fails adds to these or to `#likelyTaken`, so the next choice differs. */
  readonly #obstacles = new Map<string, Obstacle>();
  /** Chosen only when no other set is left. */
  readonly #likelyTaken: Set<string>;
  readonly #preferred: Set<string>;
  readonly #share?: Share;
  #fullShare?: FullShare;

  constructor(request: Request, bidder: Bidder, claims: Claims) {
    this.#request = request;
    this.#bidder = bidder;
    this.#claims = claims;
    this.#sources = findSources(request, bidder.record, claims);
    this.#likelyTaken = new Set(idsOf(request.candidates).filter((id) => this.#recordedLeaseOn(id)));
    this.#preferred = new Set(this.#sources.keys());
    this.#share = Share.of(request, claims.leases);
  }

  async run(): Promise<Won | Blocked> {
    this.#yieldToEarlierTickets();
    if (this.#request.adopt) await this.#preferAdoptable();
    this.#checkShareByRecords();
    for (let ids = this.#chooseSet(); ids && !this.#fullShare; ids = this.#chooseSet()) {
      const won = await this.#trySet(pickDevices(this.#request.candidates, ids));
      if (won) return won;
    }
    return { obstacles: this.#obstacles, fullShare: this.#fullShare };
  }

  #yieldToEarlierTickets(): void {
    const held = new Set(this.#request.enclosing ? [] : this.#sources.keys());
    for (const [id, ticket] of promisedDevices(this.#claims, this.#bidder.record, held)) {
      this.#obstacles.set(id, { type: "promised", ticket });
    }
  }

  /** No waiter can have a device while we have it open, so adopting it takes nothing from them. */
  async #preferAdoptable(): Promise<void> {
    const { machine, all } = this.#request;
    for (const [id, holders] of (await findHolders(machine, all, this.#claims.leases)).byDevice) {
      if (!isAdoptable(holders)) continue;
      this.#obstacles.delete(id);
      this.#preferred.add(id);
    }
  }

  /** A device that is idle in one of the user's holds counts towards their limit already. */
  #checkShareByRecords(): void {
    const idleInHolds = [...this.#sources.keys()].filter((id) => !this.#likelyTaken.has(id));
    this.#fullShare = this.#share?.refuse(this.#request.count - idleInHolds.length);
  }

  /** The best set that has no known obstacle. */
  #chooseSet(): readonly string[] | undefined {
    const unblocked = this.#request.candidates.flatMap(({ id, device }) =>
      this.#obstacles.has(id) ? [] : { id, numaNode: device.numaNode },
    );
    const likelyFree = unblocked.filter(({ id }) => !this.#likelyTaken.has(id));
    return this.#placeAwayFromFailures(likelyFree) ?? this.#place(likelyFree) ?? this.#place(unblocked);
  }

  /** For a retry: a set that the job has not failed on, unless that would take its user past their limit. */
  #placeAwayFromFailures(free: Placeable[]): readonly string[] | undefined {
    const { avoidance } = this.#request;
    const ids = avoidance && this.#place(free.filter(({ id }) => !avoidance.disfavoured.includes(id)));
    return ids && !this.#share?.refuse(ids.filter((id) => !this.#sources.has(id)).length) ? ids : undefined;
  }

  #place(free: Placeable[]): readonly string[] | undefined {
    const { count, shapes } = this.#request;
    return place({ count, shapes, preferred: this.#preferred, free });
  }

  async #trySet(devices: FoundDevice[]): Promise<Won | undefined> {
    const locks = new DeviceLocks(this.#request.machine);
    let won: Won | undefined;
    try {
      won = await this.#lockAndCheck(devices, locks);
      return won;
    } finally {
      if (!won) locks.release();
    }
  }

  /** The checks come after the locking, so that they cannot miss what the last lease has left behind. */
  async #lockAndCheck(devices: FoundDevice[], locks: DeviceLocks): Promise<Won | undefined> {
    if (!this.#lock(devices, locks) || !this.#fitsShare(devices, locks)) return undefined;

    const leases = readLeases(this.#request.machine);
    const outer = leases.filter(({ id }) => devices.some((device) => locks.depthOf(device, id) !== undefined));
    const others = leases.filter((lease) => !outer.includes(lease));
    if (!this.#hasNoSurvivors(devices, others)) return undefined;

    this.#noteHolders(devices, await findHoldersAgain(this.#request, leases));
    return this.#isStillBest(devices) ? { devices, locks, within: this.#listWithin(devices, outer) } : undefined;
  }

  /** Goes on after a failure, so that every obstacle in the set is known. */
  #lock(devices: FoundDevice[], locks: DeviceLocks): boolean {
    for (const device of devices) {
      if (locks.take(device, this.#bidder.id, this.#sources.get(device.id))) continue;
      const lease = this.#recordedLeaseOn(device.id);
      const confirmed = lease && locks.depthOf(device, lease.id) !== undefined;
      this.#obstacles.set(device.id, { type: "leased", lease, confirmed });
    }
    return this.#isUnblocked(devices);
  }

  #fitsShare(devices: FoundDevice[], locks: DeviceLocks): boolean {
    this.#fullShare = this.#share?.markAndCount(devices, locks);
    return !this.#fullShare;
  }

  /** A job keeps its devices while any of its processes lives, even if all that had its locks have been killed. */
  #hasNoSurvivors(devices: FoundDevice[], leases: Claim[]): boolean {
    for (const lease of leases) {
      const shared = idsOf(devices).filter((id) => lease.devices.includes(id));
      if (shared.length === 0 || findLineage(lease.id).length === 0) continue;
      for (const id of shared) this.#obstacles.set(id, { type: "leased", lease });
    }
    return this.#isUnblocked(devices);
  }

  /** The scan covers every device of the kind, so it also says which of the others to avoid. */
  #noteHolders(locked: FoundDevice[], { byDevice, unchecked }: HolderScan): void {
    for (const [id, holders] of byDevice) {
      const device = locked.find((one) => one.id === id);
      if (unchecked.has(id)) this.#obstacles.set(id, { type: "unchecked" });
      else if (this.#request.adopt && isAdoptable(holders)) continue;
      else if (device) this.#checkVacancy(device, holders);
      else if (holders.length > 0) this.#likelyTaken.add(id);
    }
  }

  #checkVacancy(device: FoundDevice, holders: FoundHolder[]): void {
    const { id } = device;
    const state = holders.length > 0 ? ({ type: "open" } as const) : probeNodes(this.#request.machine, device);
    if (state.type === "open") this.#obstacles.set(id, { type: "open", holders, insideLease: this.#sources.has(id) });
    if (state.type === "unusable") this.#obstacles.set(id, state);
  }

  /** False if the scan has blocked one of them, or has made another set the better choice. */
  #isStillBest(devices: FoundDevice[]): boolean {
    return this.#chooseSet()?.join() === idsOf(devices).join();
  }

  #isUnblocked(devices: FoundDevice[]): boolean {
    return !devices.some(({ id }) => this.#obstacles.has(id));
  }

  /** The nearest first. A source is named even if it has no record. */
  #listWithin(devices: FoundDevice[], outer: Claim[]): string[] {
    const sources = devices.flatMap(({ id }) => this.#sources.get(id) ?? []);
    return [...new Set([...sources, ...outer.map(({ id }) => id).reverse()])];
  }

  /** The innermost lease on a device. If the device has a source, only the leases inside that count. */
  #recordedLeaseOn(deviceId: string): Claim | undefined {
    const sourceId = this.#sources.get(deviceId);
    return this.#claims.leases.findLast(
      ({ devices, within }) => devices.includes(deviceId) && (sourceId === undefined || within.includes(sourceId)),
    );
  }
}

/** Device id → the lease that it would come out of: the enclosing one, or else a hold of this user's. */
function findSources(
  { machine, enclosing, candidates }: Request,
  ours: ClaimRecord,
  claims: Claims,
): Map<string, string> {
  const sources = enclosing ? [enclosing] : ours.type === "hold" ? [] : ownHolds(claims);
  const pairs = sources.flatMap(({ id }) =>
    devicesOfLease(machine, candidates, id).map((device) => [device.id, id] as const),
  );
  if (!enclosing || pairs.length === candidates.length) return new Map(pairs);
  throw new ChipmuxError("LEASE_ENDED", `the enclosing lease, ${enclosing.id}, has ended`, "Run the command again.");
}

export function isAdoptable(holders: readonly FoundHolder[]): boolean {
  return holders.length > 0 && holders.every(({ process }) => process?.uid === ownUid());
}
