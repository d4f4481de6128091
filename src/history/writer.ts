import { closeSync, constants, fchmodSync, fstatSync, openSync, statSync, writeSync } from "node:fs";
import { constants as osConstants } from "node:os";
import { DAY_MS } from "../common/duration.js";
import { errnoOf, messageOf } from "../common/errors.js";
import type { Machine } from "../host/machine.js";
import { libc, systemError } from "../host/native.js";
import { takeReadLock } from "../host/range-lock.js";
import { CANCELLATION_AT, ENTRY_BYTES, type EntryFields, encodeEntry, idNumber, keeperFlag } from "./entry-format.js";
import { inOwnFolder } from "./folders.js";
import { pruneHistory } from "./prune.js";
import { HISTORY_FORMAT, listSegments, type Segment, segmentIn } from "./segments.js";

const { O_APPEND, O_CREAT, O_NOFOLLOW, O_RDWR, O_WRONLY } = constants;
const SEEK_CUR = 1;

const SEGMENT_DAYS = 14;
const SEGMENT_BYTES = 32 * 2 ** 20;

/** History describes work, and must never stop it. So a write that fails costs a warning and nothing more. */
export function orHistoryWarning<T>(machine: Machine, write: () => T): T | undefined {
  try {
    return write();
  } catch (error) {
    machine.warn(
      `cannot write to the history (${errnoOf(error) ?? messageOf(error)}). The work goes on, but \`jobs\`, \`usage\` ` +
        "and `batch --resume` may miss it. Make room in /var/tmp, or set CHIPMUX_HISTORY_DIR.",
    );
    return undefined;
  }
}

/** An entry that this process keeps, and may rewrite. */
export interface KeptEntry {
  writer: SegmentWriter;
  offset: number;
}

/** One process's writes to a segment. Writers take no turns: each appends, and then rewrites only its own entries. */
export class SegmentWriter {
  readonly segment: Segment;
  /** The index. Whoever inherits it keeps this writer's entries alive. */
  readonly fd: number;

  constructor(segment: Segment, fd: number) {
    this.segment = segment;
    this.fd = fd;
  }

  /**
   * Adds a job or a lease to this user's latest segment, and says that this process keeps it until `close`.
   * @param addDetails Writes what the entry points to, and gives the offset of its submission.
   */
  static begin(
    machine: Machine,
    fields: EntryFields,
    addDetails?: (writer: SegmentWriter) => number | undefined,
  ): KeptEntry | undefined {
    const beginIn = (folder: string) => {
      const segment = currentSegment(folder);
      const writer = new SegmentWriter(segment, openSync(segment.index, O_RDWR | O_CREAT | O_NOFOLLOW, 0o644));
      try {
        if ((fstatSync(writer.fd).mode & 0o777) !== 0o644) fchmodSync(writer.fd, 0o644);
        takeReadLock(writer.fd, BigInt(keeperFlag(fields.type, idNumber(fields.id))), 1);
        fields.submissionAt = addDetails?.(writer);
        return { writer, offset: writer.addEntries([fields]) };
      } catch (error) {
        writer.close();
        throw error;
      }
    };
    return orHistoryWarning(machine, () => inOwnFolder(machine, beginIn));
  }

  /** @returns The offset of the first. The others follow it. */
  addEntries(entries: readonly EntryFields[]): number {
    const bytes = Buffer.concat(entries.map(encodeEntry));
    for (;;) {
      // An entry that has been cut short must not shift those after it.
      const padding = Buffer.alloc(-fstatSync(this.fd).size & (ENTRY_BYTES - 1));
      const offset = append(this.segment.index, Buffer.concat([padding, bytes])) + padding.length;
      if (offset % ENTRY_BYTES === 0) return offset;
    }
  }

  rewriteEntry(offset: number, fields: EntryFields): void {
    writeSync(this.fd, encodeEntry(fields), 0, CANCELLATION_AT, offset);
  }

  /** @returns The offset of each. Line breaks on both sides keep them apart from one that has been cut short. */
  addDetails(documents: readonly { id: string; [field: string]: unknown }[]): number[] {
    const lines = documents.map((document) => Buffer.from(`\n${JSON.stringify(document)}\n`));
    let end = append(this.segment.details, Buffer.concat(lines), O_CREAT);
    return lines.map(({ length }) => {
      end += length;
      return end - length + 1;
    });
  }

  close(): void {
    closeSync(this.fd);
  }
}

/** A write that the disk has no room for can be cut short without an error. */
export function writeWhole(fd: number, bytes: Uint8Array, position?: number): void {
  if (writeSync(fd, bytes, 0, bytes.length, position) < bytes.length)
    throw systemError("write", osConstants.errno.ENOSPC);
}

/** In one write, which the kernel does not mix with another's. @returns Where it has landed. */
function append(path: string, bytes: Uint8Array, flags = 0): number {
  const fd = openSync(path, O_WRONLY | O_APPEND | O_NOFOLLOW | flags, 0o600);
  try {
    writeWhole(fd, bytes);
    return Number(libc("long lseek(int fd, long offset, int whence)")(fd, 0, SEEK_CUR)) - bytes.length;
  } finally {
    closeSync(fd);
  }
}

/** Writers that begin a new one at the same moment give it the same name. */
function currentSegment(folder: string): Segment {
  const segments = listSegments(folder);
  const latest = segments.findLast(({ format }) => format === HISTORY_FORMAT);
  if (latest && !isFull(latest)) return latest;
  if (latest) pruneHistory(folder, segments);
  const today = new Date().toISOString().slice(0, 10);
  // The clock may have been set back.
  return segmentIn(folder, latest && latest.day > today ? latest.day : today, (latest?.number ?? 0) + 1);
}

function isFull({ day, index, details }: Segment): boolean {
  const sizeOf = (path: string) => statSync(path, { throwIfNoEntry: false })?.size ?? 0;
  return Date.now() - Date.parse(day) > SEGMENT_DAYS * DAY_MS || sizeOf(index) + sizeOf(details) > SEGMENT_BYTES;
}
