import { fstatSync, lstatSync, readdirSync, statSync } from "node:fs";
import { errnoOf, orUndefined } from "../common/errors.js";
import { readOrComplain } from "../common/reading.js";
import { isLocked, tryLock } from "../host/flock.js";
import { findLineage } from "../host/lineage.js";
import type { Machine } from "../host/machine.js";
import { liveProcesses, type ProcessId } from "../host/processes.js";
import { withRegularFile } from "../host/regular-file.js";
import { type Lull, lullOf } from "./idleness.js";
import { type ClaimRecord, readRecord } from "./record.js";

/** How often a claim's keeper checks that its record is in place, and a waiter touches its ticket. */
export const HEARTBEAT_MS = 1500;
/** How long a waiter that is ready to run may miss its heartbeats, as on an overloaded host. */
const STARVED_MS = 30_000;
const RECORD_NAME = /^([a-z0-9]+)\.(lease|ticket)$/;

/**
 * A ticket or a lease, as read from the state folder. It is believed only while its file is locked, and only for
 * display and order. Its `uid` is that of the file. Everything in the record itself is untrusted.
 */
export interface Claim extends ClaimRecord {
  id: string;
  stage: "lease" | "ticket";
  uid: number;
  lull: Lull;
  path: string;
  /** A ticket whose keeper is stopped or frozen. Others pass it until the keeper is continued. */
  stalled: boolean;
  /** A job's lease whose locks have all been closed, while some of its processes live on. */
  orphaned: boolean;
}

export interface Claims {
  leases: Claim[];
  /** In the order of the queue. */
  tickets: Claim[];
}

/** What a record's name says. */
export type RecordName = Pick<Claim, "id" | "stage" | "path">;

/** The same folder for every user of a host, or they would not share a queue. */
export function stateFolder(machine: Machine): string {
  if (machine.chosenStateFolder) return machine.chosenStateFolder;
  const usual = `${machine.root}/run/lock/chipmux`;
  const parent = orUndefined(() => statSync(`${machine.root}/run/lock`));
  // On Red Hat systems only root may create anything there, and small containers have no such folder.
  const reserved = ((parent?.mode ?? 0) & 0o002) === 0 && !orUndefined(() => lstatSync(usual));
  return reserved ? `${machine.root}/tmp/chipmux` : usual;
}

/** The names in the state folder. One that cannot be read costs a warning, since records only describe. */
export function listStateFolder(machine: Machine, folder: string): string[] {
  const complain = (problem: string) => machine.warn(`cannot read the lease records in ${folder} (${problem})`);
  return readOrComplain(() => readdirSync(folder), complain) ?? [];
}

/** Whether anybody may be waiting. It reads no record. */
export function hasTickets(machine: Machine): boolean {
  return listStateFolder(machine, stateFolder(machine)).some((name) => name.endsWith(".ticket"));
}

/** @param isWanted Is asked first, because a long queue has hundreds of names, of which few matter. */
export function listRecords(machine: Machine, isWanted: (name: string) => boolean = () => true): RecordName[] {
  const folder = stateFolder(machine);
  return listStateFolder(machine, folder)
    .filter(isWanted)
    .flatMap((name) => {
      const [, id, stage] = RECORD_NAME.exec(name) ?? [];
      return id === undefined ? [] : { id, stage: stage as Claim["stage"], path: `${folder}/${name}` };
    });
}

export function readClaims(machine: Machine, records = listRecords(machine)): Claims {
  const claims = records.flatMap((name) => {
    const complain = (problem: string) => machine.warn(`ignoring the damaged lease record ${name.path} (${problem})`);
    return readOrComplain(() => readIfLive(name), complain) ?? [];
  });
  claims.sort((a, b) => a.order - b.order || (a.id < b.id ? -1 : 1));
  const leases = claims.filter(({ stage }) => stage === "lease");
  // A request that has just been granted has both files for a moment.
  const tickets = claims.filter(({ stage, id }) => stage === "ticket" && !leases.some((lease) => lease.id === id));
  return { leases, tickets };
}

export function allClaims(machine: Machine): Claim[] {
  const { leases, tickets } = readClaims(machine);
  return [...leases, ...tickets];
}

/** Opens no ticket, so a long queue does not slow it. */
export function readLeases(machine: Machine): Claim[] {
  return readClaims(machine, listRecords(machine, isLeaseName)).leases;
}

function readIfLive({ id, stage, path }: RecordName): Claim | undefined {
  return withRegularFile(path, (fd) => {
    const stats = fstatSync(fd);
    const record = readRecord(fd);
    const orphaned = tryLock(fd, "shared");
    if (orphaned && !(stage === "lease" && findLineage(id).length > 0)) return undefined;
    const stalled = stage === "ticket" && hasStalled(record, stats.mtimeMs);
    return { ...record, id, stage, path, uid: stats.uid, lull: lullOf(stats, record.sinceMs), stalled, orphaned };
  });
}

export function hasStalled(waiter: ProcessId, touchedMs: number): boolean {
  // A time far ahead counts too, since the clock may have been set back.
  const silentMs = Math.abs(Date.now() - touchedMs);
  if (silentMs <= 2 * HEARTBEAT_MS) return false;
  return (
    silentMs > STARVED_MS ||
    !liveProcesses.isRunning(waiter) ||
    liveProcesses.statusField(waiter.pid, "State")?.[0] !== "R"
  );
}

/** Whether the process that locked the file at `path`, or one that inherited it, still has it locked. */
export function isLive(path: string): boolean {
  try {
    return isLocked(path, "shared");
  } catch (error) {
    // A missing file, a link or a special file is no record. Any other failure is no proof that it has ended.
    return !["ENOENT", "ELOOP", undefined].includes(errnoOf(error));
  }
}

export function isLeaseName(name: string): boolean {
  return name.endsWith(".lease");
}
