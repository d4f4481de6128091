import { closeSync } from "node:fs";
import { constants } from "node:os";
import { errnoOf } from "../common/errors.js";
import { libc, systemError } from "./native.js";
import { liveProcesses, type ProcessId } from "./processes.js";

const SYS_PIDFD_SEND_SIGNAL = 424;
const SYS_PIDFD_OPEN = 434;

/** Between TERM and KILL. */
export const DEFAULT_GRACE_MS = 10_000;

export type Delivery = "sent" | "gone" | "denied";

export function signalNumber(signal: NodeJS.Signals): number {
  return constants.signals[signal];
}

export function signalExitCode(signal: NodeJS.Signals): number {
  return 128 + signalNumber(signal);
}

export function signalName(number: number): string {
  return Object.entries(constants.signals).find(([, value]) => value === number)?.[0] ?? `signal ${number}`;
}

/** Whether `signal` is in a mask as `/proc/PID/status` prints it. */
export function maskIncludes(hexMask: string | undefined, signal: NodeJS.Signals): boolean {
  return ((BigInt(`0x${hexMask ?? 0}`) >> BigInt(signalNumber(signal) - 1)) & 1n) === 1n;
}

/**
 * Signals exactly this process, never a later one with its pid. A pidfd pins the process before its start time is
 * checked. Kernels before 5.3 have none, which leaves the moment between the check and the signal.
 */
export function signalProcess(target: ProcessId, signal: NodeJS.Signals | 0): Delivery {
  const syscall = libc("long syscall(long number, long a, long b, long c, long d)");
  const pidfd: number = syscall(SYS_PIDFD_OPEN, target.pid, 0, 0, 0);
  try {
    if (!liveProcesses.isRunning(target)) return "gone";
    if (pidfd < 0) process.kill(target.pid, signal);
    else if (syscall(SYS_PIDFD_SEND_SIGNAL, pidfd, signal && signalNumber(signal), 0, 0) !== 0) {
      throw systemError("pidfd_send_signal");
    }
    return "sent";
  } catch (error) {
    return errnoOf(error) === "ESRCH" ? "gone" : "denied";
  } finally {
    if (pidfd >= 0) closeSync(pidfd);
  }
}

/** TERM, then CONT: a stopped process acts on nothing but KILL until it is continued. */
export function askToStop(target: ProcessId): void {
  signalProcess(target, "SIGTERM");
  signalProcess(target, "SIGCONT");
}

/** Takes a signal's default action although this process listens for it. Returns if it survives or is continued. */
export function raiseUnhandled(signal: NodeJS.Signals): void {
  const listeners = process.listeners(signal);
  process.removeAllListeners(signal);
  libc("int raise(int signal)")(signalNumber(signal));
  for (const listener of listeners) process.on(signal, listener);
}

/** Unlike a listener that does nothing, this is passed on to children. */
export function ignoreSignal(signal: NodeJS.Signals): void {
  const SIG_IGN = 1;
  libc("intptr_t signal(int signal, intptr_t handler)")(signalNumber(signal), SIG_IGN);
}
