import { deferred, onAbort, settlesWithin, sleep } from "../common/async.js";
import { formatDuration } from "../common/duration.js";
import { ChipmuxError } from "../common/errors.js";
import { liveProcesses, type ProcessId } from "../host/processes.js";
import { askToStop } from "../host/signals.js";
import { ownUid } from "../host/users.js";
import type { Grant, Purpose } from "../lease/acquire.js";
import { ContainerEngine } from "./container-engine.js";
import { limitsOf } from "./options.js";
import type { ClientStarted, ContainerTask, Instruction, Report } from "./protocol.js";
import type { Supervisor } from "./supervisor.js";

const CLIENT_POLL_MS = 50;
const ENGINE_RETRY_MS = 1000;
/** What the engine may take, beyond the grace period, to stop a container. `cancel` waits that long before it kills. */
const ENGINE_SLACK_MS = 15_000;

export interface Caller extends Pick<Purpose, "onWait"> {
  onStart(grant: Grant): void;
  report(message: Report): Promise<void>;
}

/**
 * Holds a lease until the engine's client has exited and no container with the lease's label is running. A container
 * is the engine's child, not ours, so it can neither inherit the locks nor be ended as a process tree.
 */
export async function keepContainer(supervisor: Supervisor, task: ContainerTask, caller: Caller): Promise<void> {
  const { graceMs, timeoutMs } = limitsOf(task.options);
  const engine = new ContainerEngine(task.engine, task.options.env ?? process.env);
  // An engine that does not answer should say so before the wait in line.
  await engine.containersOf("none");
  const { onWait } = caller;
  const grant = await supervisor.acquire({
    type: "job",
    command: task.command,
    graceMs: graceMs + ENGINE_SLACK_MS,
    // The container's processes may be root's, and their open files hidden from anybody else.
    reportsIdleness: ownUid() === 0,
    onWait,
  });
  if (!grant.lease.isRecorded) {
    const fix = "Repair the state folder, or set CHIPMUX_STATE_DIR.";
    throw new ChipmuxError("SYSTEM_ERROR", "a container's lease cannot be found or cancelled without a record", fix);
  }
  const stopRequested = deferred();
  let timedOut = false;
  const { abortSignal } = supervisor.relay;
  onAbort(abortSignal, stopRequested.resolve);
  const timeOut = () => {
    timedOut = true;
    grant.request.machine.warn(`stopping the container: it has run for its limit of ${formatDuration(timeoutMs ?? 0)}`);
    stopRequested.resolve();
  };
  if (timeoutMs !== undefined) setTimeout(timeOut, timeoutMs);
  caller.onStart(grant);

  const client = await announcedClient();
  const running = () => untilAnswered(() => engine.containersOf(grant.id));
  const ended = (async () => {
    while (client && liveProcesses.isRunning(client)) await sleep(CLIENT_POLL_MS);
    for (let containers = await running(); containers.length > 0; containers = await running()) {
      if (!timedOut && !abortSignal.aborted) void caller.report({ type: "detached" });
      await engine.wait(containers, grant.lease.fds).catch(() => sleep(ENGINE_RETRY_MS));
    }
  })();

  await Promise.race([ended, stopRequested.promise]);
  // Repeated, because the container may still have been on its way.
  for (let over = await settlesWithin(ended, 0); !over; over = await settlesWithin(ended, ENGINE_RETRY_MS)) {
    const containers = await running();
    if (containers.length > 0)
      await engine.stop(containers, grant.lease.file.cancellation()?.graceMs ?? graceMs).catch(() => {});
    else if (client) askToStop(client);
  }
  grant.release();
  await caller.report({ type: "released", timedOut, cancelled: abortSignal.aborted });
}

/** The engine's `run` command, once the caller has started it; nothing if the caller hangs up first. */
function announcedClient(): Promise<ProcessId | undefined> {
  return new Promise((resolve) => {
    if (!process.connected) resolve(undefined);
    process.once("disconnect", () => resolve(undefined));
    process.on("message", (told: Instruction | ClientStarted) => told.type === "client" && resolve(told.process));
  });
}

/** A container can outlive a restart of its engine, so silence does not end the lease. */
async function untilAnswered<T>(ask: () => Promise<T>): Promise<T> {
  for (;;) {
    try {
      return await ask();
    } catch {
      await sleep(ENGINE_RETRY_MS);
    }
  }
}
