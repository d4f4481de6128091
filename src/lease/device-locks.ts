import { closeSync, fstatSync } from "node:fs";
import { usageError } from "../common/errors.js";
import { type Flag, findFlag, LEVELS, raiseFlag } from "../host/flags.js";
import { tryLock } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { openRegularFile } from "../host/regular-file.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { openStateFolder } from "./state-folder.js";

/**
 * The kernel locks behind one lease. None of them is on a file that a clean-up can delete.
 *
 * A lease has a device at some depth: 0 from the host, 1 from a lease that has it from the host, and so on. It has
 * - a shared flock on the device's sysfs file, which at depth 0 it has first won as an exclusive one;
 * - a *depth* flag for its own depth and for each one further out, so that the device stays taken at all of them even
 *   if an outer lease ends first;
 * - a *name* flag, by which others find that this lease has the device, and how deep.
 *
 * Flags go on the sysfs file, and on the state folder too, for containers that share that and have their own sysfs.
 */
export class DeviceLocks {
  readonly #machine: Machine;
  readonly #files = new Map<string, number>();
  /** The state folder comes last. Before it are any deleted ones, which a container may still have mounted. */
  readonly #folders: number[] = [];
  readonly #raised: Flag[];

  /** @param raised The flags of a lease whose descriptors this process has inherited. */
  constructor(machine: Machine, raised: readonly Flag[] = []) {
    this.#machine = machine;
    this.#raised = [...raised];
    this.followStateFolder();
  }

  get fds(): number[] {
    return [...this.#files.values(), ...this.#folders];
  }

  get raised(): readonly Flag[] {
    return this.#raised;
  }

  /**
   * Takes a device from the host, or out of the lease `outerId`. It never waits, so it cannot deadlock. Two that
   * collide may both fail. After a failure, `release` has to be called.
   */
  take(device: FoundDevice, leaseId: string, outerId?: string): boolean {
    const depth = outerId === undefined ? this.#winFromHost(device) : this.#enter(device, outerId);
    if (depth === undefined || !this.#winDepth(device, depth)) return false;
    this.#raise(device, this.#nameFlag(device, leaseId, depth, depth));
    return true;
  }

  /** Gives a device a further name, by which `devicesOfLease` finds it too. */
  mark(device: FoundDevice, name: string): void {
    this.#raise(device, this.#nameFlag(device, name, 0, 0));
  }

  /** Keeps a lease's device taken even if that lease ends. False if it has ended already. */
  join(device: FoundDevice, leaseId: string): boolean {
    const depth = this.depthOf(device, leaseId);
    if (depth === undefined || !tryLock(this.#fileOf(device), "shared")) return false;
    this.#raise(device, this.#depthFlag(device, 0, depth));
    // Asked again, because if the lease had ended meanwhile, the locks that we have joined could be a stranger's.
    return this.depthOf(device, leaseId) !== undefined;
  }

  /** Undefined unless that lease has the device at this moment. */
  depthOf(device: FoundDevice, leaseId: string): number | undefined {
    return this.#find(device, this.#nameFlag(device, leaseId, 0, LEVELS - 1));
  }

  /** Raises our flags on the state folder, if that is a new one. */
  followStateFolder(): void {
    const folder = openStateFolder(this.#machine);
    if (folder === undefined) return;
    if (this.#folders.some((known) => fstatSync(known).ino === fstatSync(folder).ino)) {
      closeSync(folder);
      return;
    }
    this.#folders.push(folder);
    for (const flag of this.#raised) raiseFlag(folder, flag);
  }

  /** By closing: an explicit unlock would also take the lock from any process that has inherited it. */
  release(): void {
    for (const fd of this.fds) closeSync(fd);
    this.#files.clear();
    this.#folders.length = 0;
  }

  #winFromHost(device: FoundDevice): number | undefined {
    const file = this.#fileOf(device);
    return tryLock(file, "exclusive") && tryLock(file, "shared") ? 0 : undefined;
  }

  #enter(device: FoundDevice, outerId: string): number | undefined {
    const outerDepth = this.depthOf(device, outerId);
    if (outerDepth === LEVELS - 1) throw usageError(`leases are nested ${LEVELS} deep`, "Nest fewer of them.");
    return outerDepth !== undefined && this.join(device, outerId) ? outerDepth + 1 : undefined;
  }

  /** Each bid raises its flag before it looks for another's, so two cannot both miss each other. */
  #winDepth(device: FoundDevice, depth: number): boolean {
    const flag = this.#depthFlag(device, depth, depth);
    this.#raise(device, flag);
    return this.#find(device, flag) === undefined;
  }

  #depthFlag(device: FoundDevice, from: number, to: number): Flag {
    return { name: this.#identityOf(device), from, to };
  }

  #nameFlag(device: FoundDevice, leaseId: string, from: number, to: number): Flag {
    return { name: `${this.#identityOf(device)} ${leaseId}`, from, to };
  }

  /** The same in every container, which an index need not be. */
  #identityOf({ lockPath = "" }: FoundDevice): string {
    return lockPath.slice(this.#machine.root.length);
  }

  #raise(device: FoundDevice, flag: Flag): void {
    for (const fd of [this.#fileOf(device), ...this.#folders]) raiseFlag(fd, flag);
    this.#raised.push(flag);
  }

  #find(device: FoundDevice, flag: Flag): number | undefined {
    const levels = [this.#fileOf(device), ...this.#folders].map((fd) => findFlag(fd, flag));
    return levels.find((level) => level !== undefined);
  }

  #fileOf({ id, lockPath }: FoundDevice): number {
    const fd = this.#files.get(id) ?? openRegularFile(lockPath as string);
    this.#files.set(id, fd);
    return fd;
  }
}

/** Those of `devices` that a lease has at this moment. The kernel is asked, so this needs no record. */
export function devicesOfLease(machine: Machine, devices: readonly FoundDevice[], leaseId: string): FoundDevice[] {
  const locks = new DeviceLocks(machine);
  try {
    return devices.filter((device) => device.lockPath !== undefined && locks.depthOf(device, leaseId) !== undefined);
  } finally {
    locks.release();
  }
}
