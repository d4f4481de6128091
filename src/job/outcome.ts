export interface JobResult {
  /** The job's id, which the lease of its first attempt has too. */
  id: string;
  /** Those of its last attempt. */
  devices: string[];
  /**
   * As a shell would report it: the command's own, or 128 + the signal that ended it. It is 124 after `timeout`, and
   * 143 for a cancelled job that has exited with 0.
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
  /** With `retries`: how often it has been started. */
  attempts?: number;
}

/** A result, with what only chipmux's own commands need. */
export interface JobOutcome extends JobResult {
  /** It failed on an accelerator, and not because it was told to end. */
  needsDiagnosis?: boolean;
  /** That of a process which the command had left running, and which then failed. */
  leftoverExitCode?: number;
  /** In the foreground, a signal has ended it. It keeps its own exit code, but is no success in the history. */
  interrupted?: boolean;
}

/** The exit code of a job that has run out of time. */
export const TIMED_OUT = 124;
const BROKEN_PIPE = 141;

/** Whether a job has failed by itself, rather than because somebody or its reader wanted it to end. */
export function deservesRetry({ exitCode, cancelled, interrupted }: JobOutcome): boolean {
  return exitCode !== 0 && exitCode !== BROKEN_PIPE && !cancelled && !interrupted;
}

export function resultOf(outcome: JobOutcome): JobResult {
  const { needsDiagnosis: _needs, leftoverExitCode: _code, interrupted: _interrupted, ...result } = outcome;
  return result;
}
