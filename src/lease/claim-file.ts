import {
  closeSync,
  constants,
  existsSync,
  fchmodSync,
  fstatSync,
  futimesSync,
  lstatSync,
  renameSync,
  unlinkSync,
} from "node:fs";
import { errnoOf, messageOf, orUndefined } from "../common/errors.js";
import { hangBell } from "../host/bell.js";
import { tryLock } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { openRegularFile, withRegularFile } from "../host/regular-file.js";
import { type Claim, stateFolder } from "../inventory/claims.js";
import { type Cancellation, type ClaimRecord, readRecord, writeRecord } from "../inventory/record.js";
import { createStateFolder } from "./state-folder.js";

const PUBLISH_TRIES = 5;

/** What `cancel` and `extend` write. */
type OthersWrites = Pick<ClaimRecord, "cancelled" | "extendedMs">;

/** The bell that rings when the claim with this record is over. */
export function bellOf(recordPath: string): string {
  return `${recordPath}.bell`;
}

/** Writes into the record of a claim that another process keeps. False if it cannot. */
export function amendRecord(path: string, changes: OthersWrites): boolean {
  try {
    withRegularFile(path, (fd) => writeRecord(fd, { ...readRecord(fd), ...changes }), constants.O_RDWR);
    return true;
  } catch {
    return false;
  }
}

/**
 * The file of a claim that this process keeps, locked while the claim lasts, and its bell. If the folder is full or
 * read-only there is a warning instead: the device locks work without it.
 */
export class ClaimFile {
  readonly #machine: Machine;
  readonly #name: string;
  #record: ClaimRecord;
  #file?: { path: string; fd: number; inode: number };
  /** A bell that has been deleted stays open, because somebody may be listening to it. */
  readonly #bells: number[] = [];

  constructor(machine: Machine, id: string, stage: Claim["stage"], record: ClaimRecord) {
    this.#machine = machine;
    this.#name = `${id}.${stage}`;
    this.#record = record;
    this.#publish();
  }

  get record(): ClaimRecord {
    return this.#record;
  }

  /**
   * The record stays locked, and so believed, while any process has a copy of this. Absent if it could not be written.
   */
  get fd(): number | undefined {
    return this.#file?.fd;
  }

  /** With what `cancel` and `extend` have written into it, which a rewrite must not lose. */
  current(): ClaimRecord {
    const fd = this.fd;
    const { cancelled, extendedMs } = (fd !== undefined && orUndefined(() => readRecord(fd))) || this.#record;
    return { ...this.#record, cancelled, extendedMs };
  }

  cancellation(): Cancellation | undefined {
    return this.current().cancelled;
  }

  update(changes: Partial<ClaimRecord>): void {
    const fd = this.fd;
    this.#record = { ...this.#record, ...changes };
    if (fd !== undefined) orUndefined(() => writeRecord(fd, { ...this.current(), ...changes }));
  }

  /** Unlike `update`, this rings the bell. */
  replace(record: ClaimRecord): void {
    this.#record = record;
    this.#publish();
    for (const bell of this.#bells.splice(0, this.#bells.length - 1)) closeSync(bell);
  }

  /** Sets its modification time: for a ticket to a sign of life, and for a lease to the last use of its devices. */
  touch(when: Date): void {
    const fd = this.fd;
    if (fd !== undefined) orUndefined(() => futimesSync(fd, when, when));
  }

  /** Publishes it again if a clean-up has removed it. */
  restore(): void {
    const file = this.#file;
    const isInPlace = file && orUndefined(() => lstatSync(file.path).ino) === file.inode;
    const isWhole = isInPlace && (this.#bells.length === 0 || existsSync(bellOf(file.path)));
    if (!isWhole) this.#publish();
  }

  /** @param release Runs once the record has gone and before the bell rings, so that those who wake find it done. */
  withdraw(release?: () => void): void {
    if (this.#file) {
      const { path, fd } = this.#file;
      for (const name of [path, bellOf(path)]) orUndefined(() => unlinkSync(name));
      closeSync(fd);
    }
    this.#file = undefined;
    release?.();
    for (const bell of this.#bells.splice(0)) closeSync(bell);
  }

  /** A clean-up that is under way can take the folder or a draft from under us, so that is tried again. */
  #publish(triesLeft = PUBLISH_TRIES): void {
    const folder = stateFolder(this.#machine);
    try {
      this.#writeInto(folder);
    } catch (error) {
      if (errnoOf(error) === "ENOENT" && triesLeft > 1) this.#publish(triesLeft - 1);
      else {
        this.#machine.warn(
          `cannot write to ${folder} (${errnoOf(error) ?? messageOf(error)}). Leases stay exclusive, but this one ` +
            "will have no name in `chipmux queue` and no place in the queue. Repair the folder or set CHIPMUX_STATE_DIR.",
        );
      }
    }
  }

  #writeInto(folder: string): void {
    const path = `${folder}/${this.#name}`;
    // Each gets its name only once it is locked and whole, so that nobody takes it for dead or damaged.
    const drafts = { record: `${path}.draft`, bell: `${bellOf(path)}.draft` };
    const opened: number[] = [];
    try {
      createStateFolder(folder);
      const fd = openRegularFile(drafts.record, constants.O_RDWR | constants.O_CREAT | constants.O_EXCL);
      opened.push(fd);
      if (!tryLock(fd, "exclusive")) throw new Error("another process has locked the new record");
      fchmodSync(fd, 0o644);
      writeRecord(fd, this.current());
      // Some file systems have no FIFOs. Waiters then poll.
      const bell = orUndefined(() => hangBell(drafts.bell));
      if (bell !== undefined) opened.push(bell);
      renameSync(drafts.record, path);
      if (bell !== undefined) renameSync(drafts.bell, bellOf(path));
      if (this.#file) closeSync(this.#file.fd);
      this.#file = { path, fd, inode: fstatSync(fd).ino };
      this.#bells.push(...opened.slice(1));
    } catch (error) {
      for (const draft of Object.values(drafts)) orUndefined(() => unlinkSync(draft));
      for (const fd of opened) closeSync(fd);
      throw error;
    }
  }
}
