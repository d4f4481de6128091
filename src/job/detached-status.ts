import { existsSync, readFileSync, writeFileSync } from "node:fs";
import * as v from "valibot";
import { orUndefined } from "../common/errors.js";
import { truncate } from "../common/text.js";

const STATUS_FORMAT = 1;
const RESERVED_BYTES = 4096;
const LONGEST_ERROR = 600;

const statusSchema = v.object({
  format: v.literal(STATUS_FORMAT),
  exitCode: v.number(),
  signal: v.optional(v.string()),
  timedOut: v.optional(v.boolean()),
  unused: v.optional(v.boolean()),
  cancelled: v.optional(v.boolean()),
  cancelledBy: v.optional(v.string()),
  needsDiagnosis: v.optional(v.boolean()),
  /** Why the job never ran. */
  error: v.optional(v.string()),
});

/** How a detached job ended, kept beside its log. */
export type DetachedStatus = v.InferOutput<typeof statusSchema>;

/** Takes the room for a status before the job starts, because its log may fill the disk. Until then it is blank. */
export function reserveStatus(path: string): void {
  writeFileSync(path, " ".repeat(RESERVED_BYTES), { flag: "wx", mode: 0o600 });
}

export function writeStatus(path: string, { error, ...status }: Omit<DetachedStatus, "format">): void {
  const text = JSON.stringify(
    v.parse(statusSchema, { format: STATUS_FORMAT, ...status, error: error && truncate(error, LONGEST_ERROR) }),
  );
  writeFileSync(path, text, { flag: existsSync(path) ? "r+" : "w", mode: 0o600 });
}

export function readStatus(path: string): DetachedStatus | undefined {
  return orUndefined(() => v.parse(statusSchema, JSON.parse(readFileSync(path, "utf8"))));
}
