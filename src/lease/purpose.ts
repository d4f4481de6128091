import { truncate } from "../common/text.js";
import type { ClaimRecord } from "../inventory/record.js";
import type { LeaseOptions } from "./options.js";

const LONGEST_COMMAND = 1000;

/** What a request's devices are for. */
export interface Purpose extends Pick<LeaseOptions, "signal" | "onWait"> {
  type: ClaimRecord["type"];
  command: string;
  /** Given for a job's first attempt, whose lease has the job's id. */
  id?: string;
  job?: string;
  sweep?: string;
  /** How long the lease is meant to last. */
  durationMs?: number;
  graceMs?: number;
  /** Has the record say when the devices sit idle. */
  reportsIdleness?: boolean;
}

/** The part of a record that says what is being run, and for how long. */
export function describeWork({ command, job, durationMs }: Pick<Purpose, "command" | "job" | "durationMs">) {
  const sinceMs = Date.now();
  const untilMs = durationMs === undefined ? undefined : sinceMs + durationMs;
  return { command: truncate(command, LONGEST_COMMAND), job, sinceMs, untilMs, extendedMs: undefined };
}
