import { readFileSync } from "node:fs";
import * as v from "valibot";
import { orUndefined } from "../common/errors.js";

export const STATUS_FORMAT = 1;

const statusSchema = v.object({
  format: v.literal(STATUS_FORMAT),
  exitCode: v.number(),
  signal: v.optional(v.string()),
  timedOut: v.optional(v.boolean()),
  unused: v.optional(v.boolean()),
  needsDiagnosis: v.optional(v.boolean()),
  /** Why the job never ran. */
  error: v.optional(v.string()),
});

/** How a detached job ended, kept beside its log. */
export type DetachedStatus = v.InferOutput<typeof statusSchema>;

export function readStatus(path: string): DetachedStatus | undefined {
  return orUndefined(() => v.parse(statusSchema, JSON.parse(readFileSync(path, "utf8"))));
}
