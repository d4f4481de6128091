import { type Duration, parseDuration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import { DEFAULT_GRACE_MS } from "../inventory/record.js";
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
  /**
   * Whether to wait, under the lease, for the processes that the command leaves running. By default they are waited for
   * if it has succeeded, and stopped if it has not.
   */
  linger?: boolean;
}

export interface JobResult {
  /** The lease's id. */
  id: string;
  devices: string[];
  /**
   * As a shell would report it: the command's own, or 128 + the signal that ended it. It is 124 after `timeout`, and 143
   * for a cancelled job that has exited with 0.
   */
  exitCode: number;
  /** Such as `SIGKILL`. */
  signal?: string;
  timedOut: boolean;
  /** Present when `requireUse` has stopped it. */
  unused?: boolean;
  /** Present when it was told to stop before it had finished. */
  cancelled?: boolean;
  /** The user who told it, where that is known. */
  cancelledBy?: string;
}

/** A result, with what only chipmux's own commands need. */
export interface JobOutcome extends JobResult {
  /** It failed on an accelerator, and not because it was told to end. */
  needsDiagnosis?: boolean;
  /** That of a process which the command had left running, and which then failed. */
  leftoverExitCode?: number;
}

export interface Limits {
  timeoutMs?: number;
  requireUseMs?: number;
  graceMs: number;
  /** When leftovers are waited for. The default is never. */
  linger?: "always" | "afterSuccess" | "never";
}

/** The exit code of a job that has run out of time. */
export const TIMED_OUT = 124;

export function limitsOf({ timeout, requireUse, grace = DEFAULT_GRACE_MS, linger }: JobOptions): Limits {
  return {
    timeoutMs: parseLimit(timeout, "timeout"),
    requireUseMs: parseLimit(requireUse, "require-use"),
    graceMs: parseDuration(grace, "grace"),
    linger: linger === undefined ? "afterSuccess" : linger ? "always" : "never",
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
