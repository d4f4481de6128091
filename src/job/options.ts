import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { showsUse } from "../lease/idle-watch.js";
import type { LeaseOptions } from "../lease/options.js";
import type { Request } from "../lease/request.js";

export interface JobOptions extends LeaseOptions {
  /** Stops the job once it has run this long, with exit code 124. Time in line does not count. */
  timeout?: Duration;
  /** Stops the job, with exit code 1, if it has opened none of its devices after running this long. */
  requireUse?: Duration;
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
  /** Present when `requireUse` has stopped it. */
  unused?: boolean;
}

/** A result, with what only chipmux's own commands need. */
export interface JobOutcome extends JobResult {
  /** It failed on an accelerator, and not because it was told to end. */
  needsDiagnosis?: boolean;
}

export interface Limits {
  timeoutMs?: number;
  requireUseMs?: number;
  graceMs: number;
  /** Absent where the user has no such choice. */
  linger?: boolean;
}

export const DEFAULT_GRACE_MS = 10_000;
/** The exit code of a job that has run out of time. */
export const TIMED_OUT = 124;

export function limitsOf({
  timeout,
  requireUse,
  grace = DEFAULT_GRACE_MS,
  isolate,
  linger = false,
}: JobOptions): Limits {
  if (isolate && linger)
    throw usageError("an isolated job ends with its first process, so it cannot linger", "Choose one.");
  return {
    timeoutMs: parseLimit(timeout, "timeout"),
    requireUseMs: parseLimit(requireUse, "require-use"),
    graceMs: parseDuration(grace, "grace"),
    linger,
  };
}

function parseLimit(limit: Duration | undefined, name: string): number | undefined {
  const ms = limit === undefined ? undefined : parseDuration(limit, name);
  if (ms === 0) throw usageError(`a ${name} of 0 would stop the job at once`, "Leave it out for no limit.");
  return ms;
}

/** @internal Refuses `requireUse` for a kind of device whose use cannot be seen. */
export function checkUseIsVisible({ requireUse }: JobOptions, { vendor, candidates }: Request): void {
  if (requireUse === undefined || candidates.some(showsUse)) return;
  throw usageError(
    `a ${vendor.kind} device is never opened, so its use cannot be required`,
    "Leave out --require-use.",
  );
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
