import { raiseUnhandled, signalExitCode } from "../host/signals.js";
import { isTerminal } from "../host/terminal.js";

/**
 * A shell leaves a loop or a script after Ctrl-C only if the command itself died of it, so a supervisor must too.
 * @param signals What ended the job, and what we have received. The job's death can reach us before our own signal.
 */
export function followInterrupt(exitCode: number, ...signals: (string | undefined)[]): number {
  const interrupted = exitCode === signalExitCode("SIGINT") && signals.includes("SIGINT");
  if (interrupted && [0, 1, 2].some(isTerminal)) raiseUnhandled("SIGINT");
  return exitCode;
}
