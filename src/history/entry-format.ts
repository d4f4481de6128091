import { readSync, writeSync } from "node:fs";
import { hashOf } from "../common/hash.js";
import { JOB_STATES, type JobState } from "./types.js";

// An entry is what everybody may know of a job or a lease. Its size is fixed, so it can be rewritten in place even on a
// full disk, and a million can be read without parsing. It never straddles a disk's sector.

export const ENTRY_BYTES = 128;

/** Where each field starts. Numbers are little-endian. */
export const AT = {
  id: 0,
  sweep: 8,
  submittedMs: 16,
  startedMs: 24,
  endedMs: 32,
  kind: 40,
  submissionAt: 56,
  progressAt: 60,
  nameHash: 64,
  type: 68,
  state: 69,
  attempts: 70,
  exitCode: 72,
  deviceCount: 74,
  deviceMask: 76,
  checksum: 120,
  cancelledBy: 124,
} as const;

/** The last field is the only one that others write, so its keeper's rewrites stop short of it. */
export const CANCELLATION_AT = AT.cancelledBy;
/** A device with a higher index is counted, but not named. */
export const NAMED_DEVICES = (AT.checksum - AT.deviceMask) * 8;
export const KIND_BYTES = AT.submissionAt - AT.kind;

// These two are stored by position, so they may only grow at the end.
export const TYPES = ["job", "sweep", "lease", "hold"] as const;
export const STATES = ["pending", ...JOB_STATES] as const;

export type EntryType = (typeof TYPES)[number];

export interface EntryFields {
  id: string;
  type: EntryType;
  /** A `pending` line is one that its sweep has not taken up yet. */
  state: JobState | "pending";
  /** The id of the sweep that it is a line of. */
  sweep?: string;
  submittedMs: number;
  startedMs?: number;
  /** For a lease that has not ended, the last time that it was known to be alive. */
  endedMs?: number;
  exitCode?: number;
  attempts: number;
  devices: readonly string[];
  name?: string;
  /** Offsets in the segment's details. */
  submissionAt?: number;
  progressAt?: number;
}

/** Ids are stored as numbers, which a scan compares without making a string. */
export function idNumber(id: string): number {
  return Number.parseInt(id, 36);
}

export function hashOfName(name: string): number {
  return Number(BigInt.asIntN(32, hashOf(name.toLowerCase())));
}

/** The byte of the index that is locked for as long as an entry's keeper lives. A job and its lease can share an id. */
export function keeperFlag(type: EntryType, id: number): number {
  return 2 * id + (isLease(type) ? 1 : 0);
}

export function isLease(type: EntryType | undefined): boolean {
  return type === "lease" || type === "hold";
}

export function encodeEntry(fields: EntryFields): Uint8Array {
  const bytes = new Uint8Array(ENTRY_BYTES);
  const view = new DataView(bytes.buffer);
  view.setFloat64(AT.id, idNumber(fields.id), true);
  view.setFloat64(AT.sweep, idNumber(fields.sweep ?? "0"), true);
  for (const time of ["submittedMs", "startedMs", "endedMs"] as const)
    view.setFloat64(AT[time], fields[time] ?? 0, true);
  view.setUint32(AT.submissionAt, fields.submissionAt ?? 0, true);
  view.setUint32(AT.progressAt, fields.progressAt ?? 0, true);
  view.setInt32(AT.nameHash, fields.name === undefined ? 0 : hashOfName(fields.name), true);
  view.setUint8(AT.type, TYPES.indexOf(fields.type));
  view.setUint8(AT.state, STATES.indexOf(fields.state));
  view.setUint16(AT.attempts, fields.attempts, true);
  view.setInt16(AT.exitCode, fields.exitCode ?? -1, true);
  view.setUint16(AT.deviceCount, fields.devices.length, true);
  for (const device of fields.devices) {
    const [kind = "", digits] = device.split(":");
    const index = Number(digits);
    for (let at = 0; at < Math.min(kind.length, KIND_BYTES); at++) bytes[AT.kind + at] = kind.charCodeAt(at);
    const byte = AT.deviceMask + (index >> 3);
    if (index < NAMED_DEVICES) view.setUint8(byte, view.getUint8(byte) | (1 << (index & 7)));
  }
  view.setInt32(AT.checksum, checksumOf(new Int32Array(bytes.buffer), 0), true);
  return bytes;
}

/** @param fd An index. */
export function writeCancellation(fd: number, offset: number, uid: number): void {
  writeSync(fd, Uint32Array.of(uid + 1), 0, 4, offset + AT.cancelledBy);
}

/** The uid of whoever has asked for the end of the job at that offset. */
export function readCancellation(fd: number, offset: number): number | undefined {
  const mark = new Uint32Array(1);
  readSync(fd, mark, 0, 4, offset + AT.cancelledBy);
  return mark[0] ? mark[0] - 1 : undefined;
}

/** A weighted sum, whose multiplications the CPU can overlap. An entry of zeros does not pass. */
export function checksumOf(words: Int32Array, first: number): number {
  let sum = 1;
  for (let at = first, end = first + (AT.checksum >> 2), weight = 0x01000193; at < end; at++, weight += 2)
    sum = (sum + Math.imul(words[at] as number, weight)) | 0;
  return sum;
}
