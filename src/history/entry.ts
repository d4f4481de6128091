import { hashOf } from "../common/hash.js";
import type { JobState } from "./types.js";

// An entry is what everybody may know of a job or a lease. It has a fixed size, so that it is rewritten in place, which
// needs no room on a full disk, and so that a million are read without parsing. It never straddles a disk's sector.

export const ENTRY_BYTES = 128;

/** Where each field starts. Numbers are little-endian. */
const AT = {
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
const KIND_BYTES = AT.submissionAt - AT.kind;
const LATEST_DATE_MS = 8.64e15;

// These two are stored by position, so they may only grow at the end.
const TYPES = ["job", "sweep", "lease", "hold"] as const;
const STATES = [
  "pending",
  "waiting",
  "running",
  "succeeded",
  "failed",
  "timedOut",
  "cancelled",
  "skipped",
  "lost",
] as const;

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
  return Number(BigInt.asUintN(32, hashOf(name.toLowerCase())));
}

/** The byte of the index that is locked for as long as an entry's keeper lives. A job and its lease can share an id. */
export function keeperFlag(type: EntryType, id: number): number {
  return 2 * id + (type === "lease" || type === "hold" ? 1 : 0);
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
  view.setUint32(AT.nameHash, fields.name === undefined ? 0 : hashOfName(fields.name), true);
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
  view.setInt32(AT.checksum, checksumOf(view, 0), true);
  return bytes;
}

export function encodeCancellation(uid: number): Uint8Array {
  return new Uint8Array(Uint32Array.of(uid + 1).buffer);
}

function checksumOf(view: DataView, start: number): number {
  let sum = 1;
  for (let at = start; at < start + AT.checksum; at += 4) sum = Math.imul(sum ^ view.getInt32(at, true), 0x01000193);
  return sum;
}

const kindsByDigest = new Map<number, string>();

/** A cursor over some bytes of an index. A scan moves one along, so take from it what you need before the next. */
export class Entry {
  /** Its position in the bytes. */
  start = 0;
  /** Its position in the index. */
  offset = 0;
  /** It was left unfinished by a process that has gone. */
  isAbandoned = false;
  readonly #view: DataView;

  constructor(bytes: Uint8Array) {
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  }

  /** Another user may have written anything here, with a correct checksum too. */
  get isSound(): boolean {
    return (
      checksumOf(this.#view, this.start) === this.#view.getInt32(this.start + AT.checksum, true) &&
      this.#byte(AT.type) < TYPES.length &&
      this.#byte(AT.state) < STATES.length &&
      isWhole(this.idNumber) &&
      isWhole(this.sweepNumber) &&
      isWhole(this.submittedMs) &&
      isWhole(this.startedMs) &&
      isWhole(this.endedMs)
    );
  }

  get idNumber(): number {
    return this.#float(AT.id);
  }

  get id(): string {
    return this.idNumber.toString(36);
  }

  /** 0 unless it is a sweep's line. */
  get sweepNumber(): number {
    return this.#float(AT.sweep);
  }

  get type(): EntryType {
    return TYPES[this.#byte(AT.type)] as EntryType;
  }

  get isJobOrSweep(): boolean {
    return this.#byte(AT.type) <= TYPES.indexOf("sweep");
  }

  get isUnfinished(): boolean {
    return this.#byte(AT.state) <= STATES.indexOf("running");
  }

  get isPending(): boolean {
    return this.#byte(AT.state) === STATES.indexOf("pending");
  }

  /** A sweep keeps the entries of its lines. */
  get keeperFlag(): number {
    return keeperFlag(this.type, this.sweepNumber || this.idNumber);
  }

  get state(): JobState {
    const stored = STATES[this.#byte(AT.state)] as EntryFields["state"];
    // Its sweep looks at the mark before it starts the line.
    if (stored === "pending" && this.cancelledBy !== undefined) return "cancelled";
    if (this.isAbandoned) return "lost";
    return stored === "pending" ? "waiting" : stored;
  }

  get submittedMs(): number {
    return this.#float(AT.submittedMs);
  }

  /** 0 if it has not started. */
  get startedMs(): number {
    return this.#float(AT.startedMs);
  }

  get endedMs(): number {
    return this.#float(AT.endedMs);
  }

  /** The end of the time that it is known to have lasted. */
  lastedUntil(nowMs: number): number {
    return this.isUnfinished && !this.isAbandoned ? nowMs : Math.max(this.endedMs, this.startedMs, this.submittedMs);
  }

  get exitCode(): number | undefined {
    const code = this.#view.getInt16(this.start + AT.exitCode, true);
    return code < 0 ? undefined : code;
  }

  get attempts(): number {
    return this.#view.getUint16(this.start + AT.attempts, true);
  }

  get nameHash(): number {
    return this.#word(AT.nameHash);
  }

  get submissionAt(): number {
    return this.#word(AT.submissionAt);
  }

  get progressAt(): number {
    return this.#word(AT.progressAt);
  }

  /** The uid of whoever has asked for its end. */
  get cancelledBy(): number | undefined {
    return this.#word(AT.cancelledBy) === 0 ? undefined : this.#word(AT.cancelledBy) - 1;
  }

  /** Empty if it has had no device. */
  get kind(): string {
    let digest = 0;
    for (let at = AT.kind; at < AT.kind + KIND_BYTES; at += 4) digest = Math.imul(digest, 0x01000193) ^ this.#word(at);
    let kind = kindsByDigest.get(digest);
    if (kind === undefined) {
      const { buffer, byteOffset } = this.#view;
      kind = Buffer.from(buffer, byteOffset + this.start + AT.kind, KIND_BYTES).toString("latin1");
      kind = kind.replace(/[^a-z0-9]/g, "");
      kindsByDigest.set(digest, kind);
    }
    return kind;
  }

  get deviceCount(): number {
    return this.#view.getUint16(this.start + AT.deviceCount, true);
  }

  get deviceIndices(): number[] {
    const indices: number[] = [];
    for (let first = 0; first < NAMED_DEVICES && indices.length < this.deviceCount; first += 32) {
      for (let bits = this.#word(AT.deviceMask + first / 8) | 0; bits !== 0; bits &= bits - 1)
        indices.push(first + 31 - Math.clz32(bits & -bits));
    }
    return indices;
  }

  #float(field: number): number {
    return this.#view.getFloat64(this.start + field, true);
  }

  #word(field: number): number {
    return this.#view.getUint32(this.start + field, true);
  }

  #byte(field: number): number {
    return this.#view.getUint8(this.start + field);
  }
}

function isWhole(value: number): boolean {
  return value >= 0 && value <= LATEST_DATE_MS && Number.isInteger(value);
}
