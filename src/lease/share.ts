import { ownUid } from "../host/users.js";
import type { Claim } from "../inventory/claims.js";
import { type FoundDevice, idsOf } from "../inventory/discovery.js";
import { type DeviceLocks, devicesOfLease } from "./device-locks.js";
import type { Request } from "./request.js";

/** Why a request has to wait even if devices are free. */
export interface FullShare {
  mostDevices: number;
  /** The user's leases, one of which has to end. Empty if it is a bid or an unrecorded lease that fills the share. */
  leases: Claim[];
}

/** One request's look at the policy's limit on how many devices its user has at once. */
export class Share {
  readonly #request: Request;
  readonly #mostDevices: number;
  readonly #leases: Claim[];
  readonly #recorded: Set<string>;

  private constructor(request: Request, mostDevices: number, leases: readonly Claim[]) {
    const ofKind = new Set(idsOf(request.all));
    this.#request = request;
    this.#mostDevices = mostDevices;
    this.#leases = leases.filter(({ uid, devices }) => uid === ownUid() && devices.some((id) => ofKind.has(id)));
    this.#recorded = new Set(this.#leases.flatMap(({ devices }) => devices));
  }

  /** Undefined if there is no limit. */
  static of(request: Request, leases: readonly Claim[]): Share | undefined {
    const { mostDevices } = request.allowance;
    return mostDevices === undefined ? undefined : new Share(request, mostDevices, leases);
  }

  /** Undefined if the records leave room for this many more. */
  refuse(more: number): FullShare | undefined {
    const fits = more <= 0 || this.#recorded.size + more <= this.#mostDevices;
    return fits ? undefined : { mostDevices: this.#mostDevices, leases: this.#leases };
  }

  /**
   * Marks devices that have just been locked as this user's, and then counts the marks. Two requests that arrive
   * together could miss each other's records, but not each other's marks.
   */
  markAndCount(devices: readonly FoundDevice[], locks: DeviceLocks): FullShare | undefined {
    const { machine, all } = this.#request;
    const mark = `user ${ownUid()}`;
    for (const device of devices) locks.mark(device, mark);
    const marked = idsOf(devicesOfLease(machine, all, mark));
    const addsNothing = devices.every(({ id }) => this.#recorded.has(id));
    const fits = addsNothing || new Set([...this.#recorded, ...marked]).size <= this.#mostDevices;
    return fits ? undefined : { mostDevices: this.#mostDevices, leases: [] };
  }
}
