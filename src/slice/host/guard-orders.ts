import type { ChildProcess } from "node:child_process";
import type { Environment } from "../../host/host.js";

// What an agent tells its guards, over Node's IPC channel.

export interface RunOrder {
  type: "run";
  command: readonly string[];
  env: Environment;
  /** The guard's descriptors that the command inherits. */
  fds: number[];
  /** The read ends of the command's output. */
  outputFds: number[];
  leaseId: string;
  graceMs: number;
  linger: boolean;
}

/** These are for what is already running. */
export type GuardOrder = { type: "notice"; signal: NodeJS.Signals } | { type: "stop"; graceMs?: number };

/** A guard that has gone needs no order, and its end is noticed elsewhere. */
export function sendOrder(guard: ChildProcess, order: RunOrder | GuardOrder): void {
  if (guard.connected) guard.send(order, () => {});
}
