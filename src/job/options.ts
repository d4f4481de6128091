import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import type { LeaseOptions } from "../lease/options.js";

export interface JobOptions extends LeaseOptions {
  /** Stops the job once it has run this long, with exit code 124. Time in line does not count. */
  timeout?: Duration;
  /** How long processes get between TERM and KILL. The default is 10 s. */
  grace?: Duration;
  /** Hides the nodes of other devices, with bubblewrap. */
  isolate?: boolean;
  /** Lets the processes that the command leaves behind run on, and keeps the lease until they have ended. */
  linger?: boolean;
}

export interface JobResult {
  /** The lease's id. */
  id: string;
  devices: string[];
  /** As a shell would report it: the command's own, 128 + the signal that ended it, or 124 after `timeout`. */
  exitCode: number;
  /** Such as `SIGKILL`. */
  signal?: string;
  timedOut: boolean;
}

export interface Limits {
  timeoutMs?: number;
  graceMs: number;
  /** Absent where the user has no such choice. */
  linger?: boolean;
}

export const DEFAULT_GRACE_MS = 10_000;

export function limitsOf({ timeout, grace = DEFAULT_GRACE_MS, isolate, linger = false }: JobOptions): Limits {
  if (isolate && linger)
    throw usageError("an isolated job ends with its first process, so it cannot linger", "Choose one.");
  const timeoutMs = timeout === undefined ? undefined : parseDuration(timeout, "timeout");
  if (timeoutMs === 0) throw usageError("a timeout of 0 would stop the job at once", "Leave it out for no limit.");
  return { timeoutMs, graceMs: parseDuration(grace, "grace"), linger };
}

export function checkCommand(command: readonly string[]): void {
  if (!Array.isArray(command) || command.some((word) => typeof word !== "string" || word.includes("\0"))) {
    throw usageError(
      "the command must be a list of strings, with no NUL in them",
      'For example: ["python", "train.py"]',
    );
  }
  if (command.length === 0)
    throw usageError("there is no command to run", "For example: chipmux run -- python train.py");
}
