import type { Duration } from "../common/duration.js";
import { usageError } from "../common/errors.js";
import type { LeaseOptions } from "../lease/options.js";

export interface JobOptions extends LeaseOptions {
  /** Stops the job once it has run this long, with exit code 124. Time in the queue does not count. */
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
  /**
   * Starts it once these jobs have succeeded, and skips it if one does not. Each is an id, the start of one, or a name.
   */
  after?: readonly string[];
  /** How often to try again after a failure, on other devices where some are free. The default is never. */
  retries?: number;
}

/**
 * @internal Attempts count from 0. A job without retries leaves the variable alone, since a slice's rank sets it too.
 */
export function jobVariables(id: string, attempt: number, { retries }: JobOptions): Record<string, string> {
  return { CHIPMUX_JOB: id, ...(retries || attempt > 0 ? { CHIPMUX_ATTEMPT: String(attempt) } : {}) };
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
