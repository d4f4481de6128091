import { fstatSync, readSync, writeSync } from "node:fs";
import * as v from "valibot";
import { orUndefined } from "../common/errors.js";
import { LATEST_DATE_MS } from "../common/moment.js";
import { timeSchema, validate } from "../common/validate.js";

/**
 * Formats 1 and 2 have the same fields, but their leases are subdivided by different locks. The number keeps a program
 * that knows only format 1 from subdividing one of these leases, which would give one device to two jobs.
 */
export const RECORD_FORMAT = 2;
const LARGEST_RECORD_BYTES = 128 * 1024;

const cancellationSchema = v.object({
  /** A user's name. Absent where the job that this one runs under has been stopped for another reason. */
  by: v.optional(v.string()),
  /** In place of the job's own. */
  graceMs: v.optional(timeSchema),
});
const recordSchema = v.object({
  format: v.picklist([1, RECORD_FORMAT]),
  type: v.picklist(["job", "hold", "library"]),
  /** What a lease has, or every device that could serve a ticket. */
  devices: v.array(v.pipe(v.string(), v.regex(/^[a-z][a-z0-9]*:\d+$/))),
  count: v.pipe(v.number(), v.integer()),
  /** The leases that it subdivides: for a lease at any depth, and for a ticket only the nearest. */
  within: v.array(v.string()),
  command: v.string(),
  note: v.optional(v.string()),
  name: v.optional(v.string()),
  /** The ids of the job that it serves now, and of that job's sweep. */
  job: v.optional(v.string()),
  sweep: v.optional(v.string()),
  sinceMs: timeSchema,
  untilMs: v.optional(timeSchema),
  /** Written by `extend`. */
  extendedMs: v.optional(timeSchema),
  /** The time between TERM and KILL. */
  graceMs: v.optional(timeSchema),
  /** Its place in the queue. Unless users take turns, the microseconds on the monotonic clock at which it was made. */
  order: v.number(),
  /** For a ticket: its user has as many devices as the policy allows, so other users pass it. */
  atLimit: v.optional(v.boolean()),
  pid: v.number(),
  startTick: v.number(),
  /** Written by whoever is about to send its keeper TERM. Only the owner and root can write to a record. */
  cancelled: v.optional(cancellationSchema),
});

/** The JSON in a claim's file. */
export type ClaimRecord = v.InferOutput<typeof recordSchema>;
export type Cancellation = v.InferOutput<typeof cancellationSchema>;

/** When a hold or a job's time limit ends. */
export function endOf({ untilMs, extendedMs = 0 }: ClaimRecord): number | undefined {
  return untilMs === undefined ? undefined : Math.min(untilMs + extendedMs, LATEST_DATE_MS);
}

/** Throws for anything that is not a record. */
export function readRecord(fd: number): ClaimRecord {
  // A read can overlap a rewrite.
  const json = orUndefined(() => readJson(fd)) ?? readJson(fd);
  if (json?.format > RECORD_FORMAT) throw new Error("a newer chipmux wrote it");
  return validate(recordSchema, json, () => new Error("it is not a record"));
}

function readJson(fd: number) {
  const { size } = fstatSync(fd);
  if (size > LARGEST_RECORD_BYTES) throw new Error("it is too large");
  const bytes = Buffer.allocUnsafe(size);
  const text = bytes.toString("utf8", 0, readSync(fd, bytes, 0, size, 0));
  return orUndefined(() => JSON.parse(text));
}

/** Overwrites the file in one write. Replacing it would lose its lock. */
export function writeRecord(fd: number, record: ClaimRecord): void {
  const text = `${JSON.stringify(record)}\n`;
  const padded = text + " ".repeat(Math.max(0, fstatSync(fd).size - Buffer.byteLength(text)));
  if (writeSync(fd, padded, 0) < Buffer.byteLength(padded)) throw new Error("the disk is full");
}
