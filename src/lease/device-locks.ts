import { closeSync, constants, fchmodSync, fstatSync } from "node:fs";
import { ChipmuxError, errnoOf, messageOf } from "../common/errors.js";
import { openRegularFile, tryLock } from "../host/flock.js";
import type { AwaitedLock } from "../host/lock-wait.js";
import { ownUid } from "../host/users.js";
import { type Claim, isLive } from "../inventory/claims.js";
import type { FoundDevice } from "../inventory/discovery.js";
import { innerLockPath } from "./claim-file.js";

/**
 * The kernel locks behind one lease.
 *
 * A device is won with an exclusive flock: on its sysfs file, or inside another lease on a file of that lease's. The
 * lock is then kept as a shared one. That still refuses every other request, yet lets a job further in add its own share
 * at every level above it. So the device stays taken until the last of them is gone, whichever ends first.
 */
export class DeviceLocks {
  readonly fds: number[] = [];

  /**
   * Never waits, so it cannot deadlock.
   * @param parent The lease of ours that already has the device, if any.
   * @param ancestors The leases that the parent in turn has it from.
   * @returns What to wait for, if the device is taken.
   */
  take(device: FoundDevice, parent: Claim | undefined, ancestors: readonly Claim[]): AwaitedLock | undefined {
    const outermost = { path: device.lockPath as string, fd: this.#keep(openRegularFile(device.lockPath as string)) };
    const inner = (lease: Claim) => {
      const path = innerLockPath(lease, device.id);
      return { path, fd: this.#keep(openInnerLock(path, lease)) };
    };
    const contested = parent ? inner(parent) : outermost;
    if (!tryLock(contested.fd, "exclusive") || !tryLock(contested.fd, "shared")) {
      return { path: contested.path, mode: "exclusive" };
    }
    if (!parent) return undefined;

    const joined = [outermost, ...ancestors.map(inner)].every(({ fd }) => tryLock(fd, "shared"));
    // Checked last: if the parent had ended, the shares that we joined could be a stranger's.
    return joined && isLive(parent.path) ? undefined : { path: parent.path, mode: "shared" };
  }

  /** By closing: an explicit unlock would also take the lock from any process that has inherited it. */
  release(): void {
    for (const fd of this.fds.splice(0)) closeSync(fd);
  }

  #keep(fd: number): number {
    this.fds.push(fd);
    return fd;
  }
}

function openInnerLock(path: string, lease: Claim): number {
  try {
    const fd = openOrCreate(path);
    // The owner of a file can swap it for another while it is locked.
    if ([0, lease.uid, ownUid()].includes(fstatSync(fd).uid)) return fd;
    closeSync(fd);
    throw new Error("it belongs to another user");
  } catch (error) {
    const message = `cannot subdivide lease ${lease.id}: ${path}: ${errnoOf(error) ?? messageOf(error)}`;
    throw new ChipmuxError("SYSTEM_ERROR", message, "Repair the state folder, or take a new lease.", { cause: error });
  }
}

/** In two steps, because `fs.protected_regular` refuses a plain O_CREAT on another user's file in a sticky folder. */
function openOrCreate(path: string): number {
  try {
    const fd = openRegularFile(path, constants.O_CREAT | constants.O_EXCL);
    fchmodSync(fd, 0o644);
    return fd;
  } catch (error) {
    if (errnoOf(error) !== "EEXIST") throw error;
    return openRegularFile(path);
  }
}
