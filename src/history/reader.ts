import { closeSync, constants, fstatSync, readSync } from "node:fs";
import * as v from "valibot";
import { orAbsent, orUndefined } from "../common/errors.js";
import { readOrComplain } from "../common/reading.js";
import type { Machine } from "../host/machine.js";
import { queryRangeLock } from "../host/range-lock.js";
import { openRegularFile } from "../host/regular-file.js";
import { mayActFor, ownUid } from "../host/users.js";
import { Entry } from "./entry.js";
import { ENTRY_BYTES, writeCancellation } from "./entry-format.js";
import { listFolders } from "./folders.js";
import { HISTORY_FORMAT, listSegments, oldestFirst, type Segment } from "./segments.js";

const CHUNK_BYTES = 64 * 1024;
const FIRST_READ_BYTES = 1024;
const LONGEST_DETAILS_BYTES = 16 * 2 ** 20;

/** The segments of the users that are wanted, the oldest first. */
export function readHistory(machine: Machine, isWanted: (uid: number) => boolean = () => true): SegmentReader[] {
  const readers = listFolders(machine)
    .filter(({ uid }) => isWanted(uid))
    .flatMap(({ path, uid }) =>
      (orReadWarning(machine, path, () => listSegments(path)) ?? []).flatMap((segment) => {
        if (segment.format === HISTORY_FORMAT) return new SegmentReader(machine, segment, uid);
        machine.warn(`part of the history in ${path} was written by a newer chipmux, and is left out`);
        return [];
      }),
    );
  return readers.sort((a, b) => oldestFirst(a.segment, b.segment));
}

function orReadWarning<T>(machine: Machine, path: string, read: () => T): T | undefined {
  return readOrComplain(read, (problem) => machine.warn(`cannot read the history in ${path} (${problem})`));
}

/** One segment of one user. It keeps no file open, and trusts nothing in one. */
export class SegmentReader {
  readonly segment: Segment;
  readonly uid: number;
  readonly #machine: Machine;

  constructor(machine: Machine, segment: Segment, uid: number) {
    this.#machine = machine;
    this.segment = segment;
    this.uid = uid;
  }

  /** Visits every job and sweep, in the order in which they were added. */
  scan(visit: (entry: Entry) => void, fromOffset = 0): void {
    this.#withIndex(CHUNK_BYTES, (index) => index.visitFrom(fromOffset, visit, false));
  }

  scanWithLeases(visit: (entry: Entry) => void): void {
    this.#withIndex(CHUNK_BYTES, (index) => index.visitFrom(0, visit, true));
  }

  /** Reads the entries at these offsets as they are now. One that is damaged is left out. */
  mapEntries<T>(offsets: readonly number[], read: (entry: Entry) => T): T[] {
    const results: T[] = [];
    this.#withIndex(ENTRY_BYTES, (index) => {
      for (const offset of offsets) index.visit(offset, (entry) => results.push(read(entry)));
    });
    return results;
  }

  /** Lets `use` read the details, which are all absent if they are another user's. */
  withDetails<T>(use: (read: ReadDetails) => T): T {
    const fd = mayActFor(this.uid) ? orAbsent(() => this.#open(this.segment.details)) : undefined;
    try {
      return use((schema, offset, id) => {
        const document = fd === undefined || offset === 0 ? undefined : orUndefined(() => readLine(fd, offset));
        return document?.id === id ? orUndefined(() => v.parse(schema, document)) : undefined;
      });
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }

  /** Says in an entry that this user has asked for its end. */
  markCancelled(offset: number): void {
    const fd = this.#open(this.segment.index, constants.O_RDWR);
    try {
      writeCancellation(fd, offset, ownUid());
    } finally {
      closeSync(fd);
    }
  }

  #open(path: string, flags = 0): number {
    const fd = openRegularFile(path, flags);
    if (fstatSync(fd).uid === this.uid) return fd;
    closeSync(fd);
    throw new Error("it belongs to another user than its folder");
  }

  #withIndex(chunkBytes: number, use: (index: OpenIndex) => void): void {
    const path = this.segment.index;
    const fd = orReadWarning(this.#machine, path, () => this.#open(path));
    if (fd === undefined) return;
    try {
      use(new OpenIndex(fd, chunkBytes, () => this.#machine.warn(`ignoring damaged records in ${path}`)));
    } finally {
      closeSync(fd);
    }
  }
}

/** Undefined unless there is a whole document for the job with that id. */
export type ReadDetails = <S extends v.GenericSchema>(
  schema: S,
  offset: number,
  id: string,
) => v.InferOutput<S> | undefined;

class OpenIndex {
  readonly #fd: number;
  readonly #chunk: Uint8Array;
  readonly #entry: Entry;
  readonly #onDamage: () => void;
  /** By flag, whether its keeper was alive when first asked about. */
  readonly #keepers = new Map<number, boolean>();

  constructor(fd: number, chunkBytes: number, onDamage: () => void) {
    this.#fd = fd;
    this.#chunk = new Uint8Array(chunkBytes);
    this.#entry = new Entry(this.#chunk.buffer);
    this.#onDamage = onDamage;
  }

  visitFrom(first: number, visit: (entry: Entry) => void, withLeases: boolean): void {
    const { length } = this.#chunk;
    for (let offset = first; this.visit(offset, visit, withLeases) === length; ) offset += length;
  }

  /** Visits the entries of the chunk that begins at `offset`. @returns How many bytes there were. */
  visit(offset: number, visit: (entry: Entry) => void, withLeases = false): number {
    const load = () => readSync(this.#fd, this.#chunk, 0, this.#chunk.length, offset);
    const length = load();
    const entry = this.#entry;
    for (let start = 0; start + ENTRY_BYTES <= length; start += ENTRY_BYTES) {
      if (!withLeases && entry.isLeaseAt(start)) continue;
      entry.offset = offset + start;
      // A read can overlap a rewrite, and a job can end between the read and the look at its keeper.
      if (!entry.moveTo(start) || (entry.isUnfinished && this.#hasJustLostKeeper(entry.keeperFlag))) {
        load();
        if (!entry.moveTo(start)) {
          this.#onDamage();
          continue;
        }
      }
      entry.isAbandoned = entry.isUnfinished && !this.#isKept(entry.keeperFlag);
      visit(entry);
    }
    return length;
  }

  #hasJustLostKeeper(flag: number): boolean {
    return !this.#keepers.has(flag) && !this.#isKept(flag);
  }

  #isKept(flag: number): boolean {
    let isKept = this.#keepers.get(flag);
    if (isKept === undefined) {
      isKept = queryRangeLock(this.#fd, BigInt(flag), 1) !== undefined;
      this.#keepers.set(flag, isKept);
    }
    return isKept;
  }
}

function readLine(fd: number, offset: number): { id?: unknown } | undefined {
  for (let size = FIRST_READ_BYTES; size <= LONGEST_DETAILS_BYTES; size *= 4) {
    const bytes = Buffer.allocUnsafe(size);
    const length = readSync(fd, bytes, 0, size, offset);
    const end = bytes.subarray(0, length).indexOf("\n");
    if (end >= 0) return JSON.parse(bytes.toString("utf8", 0, end));
    if (length < size) break;
  }
  return undefined;
}
