import { spawn } from "node:child_process";
import { once } from "node:events";
import { requireExecutable } from "../../host/executables.js";
import { Machine } from "../../host/machine.js";
import { liveProcesses } from "../../host/processes.js";
import { DEFAULT_GRACE_MS, signalExitCode } from "../../host/signals.js";
import { type ContainerCommand, parseContainerCommand } from "../../job/container-command.js";
import { leaseLabel } from "../../job/container-engine.js";
import { Helper, type HelperListeners, plainOptions } from "../../job/helper-client.js";
import type { JobOptions } from "../../job/options.js";
import type { Started } from "../../job/protocol.js";
import { SignalRelay } from "../../job/signal-relay.js";
import { warnThrough } from "../../lease/options.js";
import { containerArguments, engineTraits } from "./arguments.js";
import { handOverLease } from "./handover.js";

const OPTIONS_THAT_ADD_DEVICES = ["gpus", "device", "device-cgroup-rule", "privileged", "pod", "env-file", "env-host"];

export interface ContainerOutcome {
  lease: Started;
  /** The engine's own, or 143 for a cancelled container that has exited with 0. */
  exitCode: number;
  timedOut: boolean;
  /** The container is still running, and the lease lasts until it ends. */
  detached: boolean;
}

/** Runs the engine's command here, on this terminal, while a helper that can outlive us keeps the lease. */
export async function runContainer(
  command: readonly string[],
  options: JobOptions & HelperListeners,
  onStart: (lease: Started) => void,
): Promise<ContainerOutcome> {
  const line = parseContainerCommand(command);
  requireExecutable(command[0] as string, process.env);
  if (line.options.get("privileged") === "true") {
    warnThrough(options)("--privileged shows the container every device, and it needs no such right for its own");
  }
  const task = { type: "container", options: plainOptions(options), command } as const;
  const helper = new Helper({ stdio: ["ignore", "ignore", "ignore"], detached: true }, options);
  try {
    helper.send(task);
    const { lease } = await helper.until("started");
    onStart(lease);
    const [program = "", ...args] = await leasedCommand(line, lease, options);
    const relay = new SignalRelay(true);
    const client = spawn(program, args, { stdio: "inherit" });
    const running = liveProcesses.stat(client.pid ?? 0);
    helper.send({ type: "client", process: running });
    relay.forwardTo(() => (running ? [running] : []));
    const exited = once(client, "exit").then(([code, signal]): number => code ?? signalExitCode(signal));
    const told = exited.then((exitCode) =>
      helper.send({ type: "client exited", exitCode, interrupted: relay.hasEndedJob(DEFAULT_GRACE_MS) }),
    );
    const [code, end] = await Promise.all([exited, helper.until("detached", "released"), told]);
    relay.stopForwarding();
    const cancelled = end.type === "released" && end.cancelled;
    const exitCode = code === 0 && cancelled ? signalExitCode("SIGTERM") : code;
    return { lease, exitCode, timedOut: end.type === "released" && end.timedOut, detached: end.type === "detached" };
  } finally {
    helper.abandon();
  }
}

/** Ours go first, so that the user's own `--env` and `--ulimit` count. */
async function leasedCommand(line: ContainerCommand, lease: Started, job: JobOptions) {
  const { engine, rest, options } = line;
  const machine = new Machine({ ...process.env, ...lease.env }, warnThrough(job));
  const needs = await handOverLease(machine, { joinSlice: job.joinSlice, sealed: !mayAddDevices(line) });
  // An engine refuses two networks, even if they are the same.
  const hasNetwork = ["network", "net", "pod"].some((name) => options.has(name));
  const ours = containerArguments(
    hasNetwork ? { ...needs, hostNetwork: undefined } : needs,
    engineTraits(engine[0] as string),
  );
  return [...engine, "run", `--label=${leaseLabel(lease.id)}`, ...ours, ...rest];
}

/** Through an option, or through a variable such as `NVIDIA_VISIBLE_DEVICES`, which a vendor's runtime acts on. */
function mayAddDevices({ options, rest }: ContainerCommand): boolean {
  return (
    OPTIONS_THAT_ADD_DEVICES.some((name) => options.has(name)) || rest.some((word) => word.includes("_VISIBLE_DEVICES"))
  );
}
