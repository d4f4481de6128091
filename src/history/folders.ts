import { chmodSync, lstatSync, mkdirSync, readdirSync } from "node:fs";
import { hostname } from "node:os";
import { join, resolve } from "node:path";
import { errnoOf, orAbsent, orUndefined, rethrowShortage } from "../common/errors.js";
import { hashOf } from "../common/hash.js";
import type { Machine } from "../host/machine.js";
import { stateHome } from "../host/state-home.js";
import { ownUid } from "../host/users.js";

// Each user writes to a folder of their own, directly inside one that root owns, so nobody can remove another's
// history.

const FOLDER_PREFIX = "chipmux-history-";
/** Anybody can take a name in a shared folder first. */
const NAME_TRIES = 8;

export interface HistoryFolder {
  path: string;
  uid: number;
}

function sharedParents(machine: Machine): string[] {
  const chosen = machine.env.CHIPMUX_HISTORY_DIR;
  return chosen ? [resolve(chosen)] : [machine.path("/var/lib/chipmux"), machine.path("/var/tmp")];
}

/** The last resort. A home may be mounted on several hosts. */
function homeParent(machine: Machine): string | undefined {
  if (machine.env.CHIPMUX_HISTORY_DIR) return undefined;
  return orUndefined(() => join(stateHome(machine.env), "hosts", hashOf(hostname() + machine.root).toString(36)));
}

/** Writes in this user's folder, in the first place where that works. Throws if it works in none. */
export function inOwnFolder<T>(machine: Machine, write: (folder: string) => T): T {
  const parents = sharedParents(machine);
  const usual = parents.at(-1) as string;
  let failure: unknown;
  for (const parent of parents) {
    try {
      if (lstatSync(parent, { throwIfNoEntry: false })) return write(folderIn(parent));
      if (parent !== usual) continue;
      mkdirSync(parent, { recursive: true });
      chmodSync(parent, 0o1777);
      return write(folderIn(parent));
    } catch (error) {
      // A shortage would be the same in the next folder.
      rethrowShortage(error);
      failure = error;
    }
  }
  const parent = homeParent(machine);
  try {
    if (parent === undefined) throw failure;
    const isNew = mkdirSync(parent, { recursive: true, mode: 0o700 }) !== undefined;
    const result = write(folderIn(parent));
    const consequence = `your history is kept in ${parent}, where \`usage\` counts it for you alone`;
    if (isNew) machine.warn(`cannot write to ${usual} (${errnoOf(failure)}), so ${consequence}`);
    return result;
  } catch {
    throw failure;
  }
}

function folderIn(parent: string): string {
  for (let tries = 0; tries < NAME_TRIES; tries++) {
    const path = `${parent}/${FOLDER_PREFIX}${ownUid()}${tries > 0 ? `.${tries}` : ""}`;
    const stats = lstatSync(path, { throwIfNoEntry: false }) ?? createFolder(path);
    if (!stats.isDirectory() || stats.uid !== ownUid()) continue;
    // Whatever the umask was.
    if ((stats.mode & 0o777) !== 0o755) chmodSync(path, 0o755);
    return path;
  }
  throw new Error(`other users have taken the folder's names in ${parent}`);
}

function createFolder(path: string) {
  try {
    mkdirSync(path, 0o755);
  } catch (error) {
    if (errnoOf(error) !== "EEXIST") throw error;
  }
  return lstatSync(path);
}

/** Everybody's, wherever they are. Its owner says whose a folder is, and its name does not. */
export function listFolders(machine: Machine): HistoryFolder[] {
  return [...sharedParents(machine), homeParent(machine) ?? []].flat().flatMap((parent) =>
    (orAbsent(() => readdirSync(parent)) ?? []).flatMap((name) => {
      const path = `${parent}/${name}`;
      const stats = name.startsWith(FOLDER_PREFIX) ? orAbsent(() => lstatSync(path)) : undefined;
      return stats?.isDirectory() ? { path, uid: stats.uid } : [];
    }),
  );
}

/** A folder inside this user's history that nobody else can enter. */
export function privateFolder(machine: Machine, name: string): string {
  return inOwnFolder(machine, (folder) => {
    mkdirSync(`${folder}/${name}`, { recursive: true, mode: 0o700 });
    return `${folder}/${name}`;
  });
}
