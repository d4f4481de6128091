import type { ReapedChild } from "../host/spawn.js";
import type { Cancellation } from "../inventory/record.js";

/** How a command's process tree has ended. The pid, the exit code and the signal are those of its first process. */
export interface CommandEnding extends ReapedChild {
  timedOut: boolean;
  /** Present if it was told to stop before its work was done. */
  cancelled?: Cancellation;
  /** That of the first process which the command had left running, and which then failed. */
  leftoverExitCode?: number;
  /** Present if a signal to this process or its group is what has ended it. */
  interrupted?: true;
}

/** The command's own exit code, unless that is 0 and a signal has cut short something that it left running. */
export function exitCodeOf({ exitCode, leftoverExitCode = 0 }: CommandEnding): number {
  return exitCode || (leftoverExitCode > 128 ? leftoverExitCode : 0);
}
