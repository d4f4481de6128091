import {
  chmodSync,
  closeSync,
  constants,
  fchmodSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  renameSync,
  rmdirSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname } from "node:path";
import { errnoOf, messageOf, orUndefined } from "../common/errors.js";
import { openRegularFile, tryLock } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { ownUid } from "../host/users.js";
import { type Claim, type ClaimRecord, isLive, listStateFolder, stateFolder } from "../inventory/claims.js";

const ABANDONED_DRAFT_MS = 60_000;

/** A record of ours in the state folder, locked for as long as it is true. */
export interface ClaimFile {
  fd: number;
  withdraw(): void;
}

/** Short enough to type, and never all digits, so that it cannot be taken for a pid. */
export function newClaimId(): string {
  const pick = (characters: string) => characters[Math.floor(Math.random() * characters.length)];
  const letters = "abcdefghjkmnpqrstuvwxyz";
  return pick(letters) + Array.from({ length: 6 }, () => pick(`${letters}23456789`)).join("");
}

/** Undefined, with a warning, if the folder is full or read-only: the device locks work without it. */
export function publishClaim(
  machine: Machine,
  id: string,
  stage: Claim["stage"],
  record: ClaimRecord,
): ClaimFile | undefined {
  const folder = stateFolder(machine);
  const path = `${folder}/${id}.${stage}`;
  // It gets its name only once it is locked and whole, so that nobody takes it for dead or damaged.
  const draft = `${path}.draft`;
  let fd: number | undefined;
  try {
    createSharedFolder(folder);
    fd = openRegularFile(draft, constants.O_RDWR | constants.O_CREAT | constants.O_EXCL);
    if (!tryLock(fd, "exclusive")) throw new Error("another process has locked the new record");
    fchmodSync(fd, 0o644);
    writeFileSync(fd, `${JSON.stringify(record)}\n`);
    renameSync(draft, path);
  } catch (error) {
    if (fd !== undefined) discard(draft, fd);
    machine.warn(
      `cannot write to ${folder} (${errnoOf(error) ?? messageOf(error)}). Leases stay exclusive, but this one ` +
        "will have no name in `chipmux queue` and no place in line. Repair the folder or set CHIPMUX_STATE_DIR.",
    );
    return undefined;
  }
  const locked = fd;
  return { fd, withdraw: () => discard(path, locked) };
}

function discard(path: string, fd: number): void {
  orUndefined(() => unlinkSync(path));
  closeSync(fd);
}

function createSharedFolder(folder: string): void {
  if (!lstatSync(folder, { throwIfNoEntry: false })) {
    // It gets its name only once it is open to all. If another process is first, either folder will do.
    mkdirSync(dirname(folder), { recursive: true });
    const draft = mkdtempSync(`${folder}.`);
    chmodSync(draft, 0o1777);
    try {
      renameSync(draft, folder);
    } catch {
      rmdirSync(draft);
    }
  }
  if (!lstatSync(folder).isDirectory()) throw new Error("it is not a folder");
}

/** The file whose lock shares out one device among the jobs inside a lease. */
export function innerLockPath(lease: Claim, deviceId: string): string {
  return `${lease.path}.${deviceId}`;
}

/** Removes what this user's dead leases and waiters have left. Other users' files are theirs to remove. */
export function sweepStateFolder(machine: Machine): void {
  const folder = stateFolder(machine);
  for (const name of listStateFolder(machine, folder)) {
    const [, record, suffix] = name.match(/^([a-z0-9]+\.(?:lease|ticket))(\..+)?$/) ?? [];
    const stats = record ? orUndefined(() => lstatSync(`${folder}/${name}`)) : undefined;
    if (stats?.uid !== ownUid()) continue;
    const dead = suffix === ".draft" ? Date.now() - stats.mtimeMs > ABANDONED_DRAFT_MS : !isLive(`${folder}/${record}`);
    if (dead) orUndefined(() => unlinkSync(`${folder}/${name}`));
  }
}
