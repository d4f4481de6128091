import {
  chmodSync,
  constants,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  renameSync,
  rmdirSync,
  unlinkSync,
} from "node:fs";
import { dirname } from "node:path";
import { orAbsent, orUndefined } from "../common/errors.js";
import { tryLock } from "../host/flock.js";
import { findLineage } from "../host/lineage.js";
import type { Machine } from "../host/machine.js";
import { libc, systemError } from "../host/native.js";
import { ownUid } from "../host/users.js";
import { type Claims, isLive, listStateFolder, stateFolder } from "../inventory/claims.js";

const ABANDONED_DRAFT_MS = 60_000;

export function createStateFolder(folder: string): void {
  if (!lstatSync(folder, { throwIfNoEntry: false })) {
    // It gets its name only once it is open to all. If another process is first, either folder will do.
    mkdirSync(dirname(folder), { recursive: true });
    const draft = mkdtempSync(`${folder}.`);
    chmodSync(draft, 0o1777);
    try {
      // A rename would replace a folder that is empty, and with it the flags that have been raised on that.
      renameWithoutReplacing(draft, folder);
    } catch {
      rmdirSync(draft);
    }
  }
  if (!lstatSync(folder).isDirectory()) throw new Error("it is not a folder");
}

/** Undefined if there is none, and none can be made. */
export function openStateFolder(machine: Machine): number | undefined {
  const folder = stateFolder(machine);
  return orAbsent(() => {
    createStateFolder(folder);
    const fd = openSync(folder, constants.O_RDONLY | constants.O_DIRECTORY);
    // systemd-tmpfiles leaves a folder alone while it is locked.
    orUndefined(() => tryLock(fd, "shared"));
    return fd;
  });
}

/** Removes what this user's dead leases and waiters have left. Other users' files are theirs to remove. */
export function tidyStateFolder(machine: Machine, { leases, tickets }: Claims): void {
  const folder = stateFolder(machine);
  const alive = new Set([...leases, ...tickets].map(({ id, stage }) => `${id}.${stage}`));
  for (const name of listStateFolder(machine, folder)) {
    const [, record, id = "", suffix] = name.match(/^(([a-z0-9]+)\.(?:lease|ticket))(\..+)?$/) ?? [];
    const stats = record && !alive.has(record) ? orUndefined(() => lstatSync(`${folder}/${name}`)) : undefined;
    if (stats?.uid !== ownUid()) continue;
    const isDead = suffix?.endsWith(".draft")
      ? Date.now() - stats.mtimeMs > ABANDONED_DRAFT_MS
      : !isLive(`${folder}/${record}`) && findLineage(id).length === 0;
    if (isDead) orUndefined(() => unlinkSync(`${folder}/${name}`));
  }
}

function renameWithoutReplacing(from: string, to: string): void {
  const [SYS_RENAMEAT2, AT_FDCWD, RENAME_NOREPLACE] = [process.arch === "x64" ? 316 : 276, -100, 1];
  const syscall = libc("long syscall(long number, long a, const char *from, long b, const char *to, long flags)");
  if (syscall(SYS_RENAMEAT2, AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE) === 0) return;
  const error = systemError("rename");
  // Not every file system has it.
  if (error.code === "EEXIST") throw error;
  renameSync(from, to);
}
