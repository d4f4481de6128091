import { raiseUnhandled, signalNumber } from "../host/signals.js";
import { isTerminal } from "../host/terminal.js";

export function signalExitCode(signal: NodeJS.Signals): number {
  return 128 + signalNumber(signal);
}

/** A shell leaves a loop or a script after Ctrl-C only if the command itself died of it, so a supervisor must too. */
export function followInterrupt(
  received: { signal: NodeJS.Signals; alone?: boolean } | undefined,
  exitCode: number,
): number {
  const fromKeyboard = received?.signal === "SIGINT" && !received.alone && [0, 1, 2].some(isTerminal);
  if (fromKeyboard && exitCode === signalExitCode("SIGINT")) raiseUnhandled("SIGINT");
  return exitCode;
}
