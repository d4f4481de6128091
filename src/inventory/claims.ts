import { closeSync, fstatSync, lstatSync, readdirSync, readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import * as v from "valibot";
import { errnoOf, messageOf, orUndefined } from "../common/errors.js";
import { validate } from "../common/validate.js";
import { isLocked, openRegularFile, tryLock } from "../host/flock.js";
import type { Machine } from "../host/machine.js";
import { type Lull, lullOf } from "./idleness.js";

export const RECORD_FORMAT = 1;
const LARGEST_RECORD_BYTES = 128 * 1024;
const RECORD_NAME = /^([a-z0-9]+)\.(lease|ticket)$/;
const LATEST_DATE_MS = 8.64e15;

const time = v.pipe(v.number(), v.minValue(0), v.maxValue(LATEST_DATE_MS));
const recordSchema = v.object({
  format: v.literal(RECORD_FORMAT),
  type: v.picklist(["job", "hold", "library"]),
  /** What a lease has, or every device that could serve a ticket. */
  devices: v.array(v.pipe(v.string(), v.regex(/^[a-z][a-z0-9]*:\d+$/))),
  count: v.pipe(v.number(), v.integer()),
  /** The leases that it subdivides: for a lease at any depth, and for a ticket only the nearest. */
  within: v.array(v.string()),
  command: v.string(),
  note: v.optional(v.string()),
  sinceMs: time,
  untilMs: v.optional(time),
  /** How long its owner has asked for between TERM and KILL. */
  graceMs: v.optional(time),
  /** Microseconds on the monotonic clock at which the request was made: its place in line. */
  order: v.number(),
  pid: v.number(),
  startTick: v.number(),
});

export type ClaimRecord = v.InferOutput<typeof recordSchema>;

/**
 * A lease or a place in line, as its owner has described it in the state folder. It is believed only while its file
 * is locked, and only for display and order. The owner is the file's; everything inside is untrusted.
 */
export interface Claim extends ClaimRecord {
  id: string;
  stage: "lease" | "ticket";
  uid: number;
  lull: Lull;
  path: string;
}

export interface Claims {
  leases: Claim[];
  /** In order of arrival. */
  tickets: Claim[];
}

/** The same folder for every user of a host, or they would not share a queue. */
export function stateFolder(machine: Machine): string {
  if (machine.env.CHIPMUX_STATE_DIR) return resolve(machine.env.CHIPMUX_STATE_DIR);
  const usual = `${machine.root}/run/lock/chipmux`;
  const parent = orUndefined(() => statSync(`${machine.root}/run/lock`));
  // On Red Hat systems only root may create anything there, and small containers have no such folder.
  const reserved = ((parent?.mode ?? 0) & 0o002) === 0 && !orUndefined(() => lstatSync(usual));
  return reserved ? `${machine.root}/tmp/chipmux` : usual;
}

/** The names in the state folder. One that cannot be read costs a warning, since no lock lives there. */
export function listStateFolder(machine: Machine, folder: string): string[] {
  try {
    return readdirSync(folder);
  } catch (error) {
    if (errnoOf(error) !== "ENOENT") machine.warn(`cannot read the lease records in ${folder} (${errnoOf(error)})`);
    return [];
  }
}

export function readClaims(machine: Machine): Claims {
  const folder = stateFolder(machine);
  const claims = listStateFolder(machine, folder).flatMap((name) => {
    const [, id, stage] = name.match(RECORD_NAME) ?? [];
    if (id === undefined) return [];
    const path = `${folder}/${name}`;
    try {
      const live = readIfLive(path);
      return live ? { ...live, id, stage: stage as Claim["stage"], path } : [];
    } catch (error) {
      const problem = errnoOf(error) ?? messageOf(error);
      if (problem !== "ENOENT") machine.warn(`ignoring the damaged lease record ${path} (${problem})`);
      return [];
    }
  });
  claims.sort((a, b) => a.order - b.order || (a.id < b.id ? -1 : 1));
  const leases = claims.filter(({ stage }) => stage === "lease");
  // A request that has just been granted has both files for a moment.
  const tickets = claims.filter(({ stage, id }) => stage === "ticket" && !leases.some((lease) => lease.id === id));
  return { leases, tickets };
}

function readIfLive(path: string): (ClaimRecord & Pick<Claim, "uid" | "lull">) | undefined {
  const fd = openRegularFile(path);
  try {
    const stats = fstatSync(fd);
    if (stats.size > LARGEST_RECORD_BYTES) throw new Error("it is too large");
    const record = parseRecord(readFileSync(fd, "utf8"));
    return tryLock(fd, "shared") ? undefined : { ...record, uid: stats.uid, lull: lullOf(stats, record.sinceMs) };
  } finally {
    closeSync(fd);
  }
}

function parseRecord(text: string): ClaimRecord {
  const json = orUndefined(() => JSON.parse(text));
  if (json?.format > RECORD_FORMAT) throw new Error("a newer chipmux wrote it");
  return validate(recordSchema, json, () => new Error("it is not a record"));
}

/** Whether the owner of the record at `path`, or a process that inherited it, is still there. */
export function isLive(path: string): boolean {
  try {
    return isLocked(path, "shared");
  } catch (error) {
    // A link or a special file is no record. A want of descriptors or memory says nothing about one that is.
    return !["ENOENT", "ELOOP", undefined].includes(errnoOf(error));
  }
}
