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
 * A device is won with an exclusive flock on its sysfs file, which is then kept as a shared one. That still refuses
 * every other request, yet lets a job inside the lease add a share of its own. So the device stays taken until the
 * last of them is gone, even if the outer lease expires or is killed first.
 */
export class DeviceLocks {
  readonly fds: number[] = [];

  /**
   * Never waits, so it cannot deadlock.
   * @param within The lease of ours that already has the device, if any.
   * @returns What to wait for, if the device is taken.
   */
  take(device: FoundDevice, within: Claim | undefined): AwaitedLock | undefined {
    const path = device.lockPath as string;
    const fd = this.#keep(openRegularFile(path));
    if (!within) return tryLock(fd, "exclusive") && tryLock(fd, "shared") ? undefined : { path, mode: "exclusive" };

    const inner = innerLockPath(within, device.id);
    if (!tryLock(this.#keep(openInnerLock(inner, within)), "exclusive")) return { path: inner, mode: "exclusive" };
    // Checked last: if the outer lease had ended, the share that we joined could be a stranger's.
    return tryLock(fd, "shared") && isLive(within.path) ? undefined : { path: within.path, mode: "shared" };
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
