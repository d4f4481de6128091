import * as v from "valibot";
import { timeSchema } from "../common/validate.js";

// What only a job's owner and root may read. Each is a line of JSON in a segment's details, which an entry points to.

/** Written once, when the job is submitted. */
export const submissionSchema = v.object({
  type: v.picklist(["run", "sweep", "line", "container", "slice", "rank"]),
  /** A program and its arguments, or else text. */
  command: v.union([v.array(v.string()), v.string()]),
  name: v.optional(v.string()),
  cwd: v.optional(v.string()),
  /** As the library names them. */
  options: v.optional(v.record(v.string(), v.unknown())),
  /** Where its environment is, which is larger than all the rest and is seldom read. */
  envAt: v.optional(v.number()),
  after: v.optional(v.array(v.string())),
  log: v.optional(v.string()),
  /** For a sweep: the folder of its lines' logs. */
  logs: v.optional(v.string()),
  /** The process that stops it on TERM. */
  keeper: v.optional(v.object({ pid: v.number(), startTick: v.number() })),
  line: v.optional(v.number()),
  /** For a line: where its sweep's submission is, which has its folder, options and environment. */
  sweepAt: v.optional(v.number()),
});

export const environmentSchema = v.object({ env: v.record(v.string(), v.string()) });

export const endingSchema = v.object({
  exitCode: v.optional(v.number()),
  signal: v.optional(v.string()),
  timedOut: v.optional(v.boolean()),
  unused: v.optional(v.boolean()),
  cancelled: v.optional(v.boolean()),
  cancelledBy: v.optional(v.string()),
  needsDiagnosis: v.optional(v.boolean()),
  /** Why it never ran, or how it was lost. */
  error: v.optional(v.string()),
});

/** Written afresh at each change. */
export const progressSchema = v.object({
  attempts: v.array(
    v.object({
      devices: v.array(v.string()),
      startedMs: timeSchema,
      endedMs: v.optional(timeSchema),
      exitCode: v.optional(v.number()),
      signal: v.optional(v.string()),
    }),
  ),
  ending: v.optional(endingSchema),
});

export type Submission = v.InferOutput<typeof submissionSchema>;
export type JobEnding = v.InferOutput<typeof endingSchema>;
export type Progress = v.InferOutput<typeof progressSchema>;
