import { deferred, onAbort, settlesWithin, sleep } from "../common/async.js";
import { formatDuration } from "../common/duration.js";
import { ChipmuxError } from "../common/errors.js";
import { newId } from "../common/ids.js";
import { shellJoin } from "../common/text.js";
import type { JobEnding } from "../history/details.js";
import { liveProcesses } from "../host/processes.js";
import { askToStop, signalExitCode } from "../host/signals.js";
import { ownUid } from "../host/users.js";
import { idsOf } from "../inventory/discovery.js";
import type { Grant } from "../lease/grant.js";
import { parseContainerCommand } from "./container-command.js";
import { ContainerEngine } from "./container-engine.js";
import { TIMED_OUT } from "./outcome.js";
import type { ClientNews, Instruction, Report } from "./protocol.js";
import type { JobHooks } from "./run-job.js";
import { recordError, submit } from "./submission.js";
import type { Supervisor } from "./supervisor.js";

const CLIENT_POLL_MS = 50;
const ENGINE_RETRY_MS = 1000;
/** What the engine may take, beyond the grace period, to stop a container. `cancel` waits that long before it kills. */
const ENGINE_SLACK_MS = 15_000;

export interface Caller extends Required<Pick<JobHooks, "onWait" | "onPostponed" | "onStart">> {
  report(message: Report): Promise<void>;
}

/**
 * Keeps a lease until the engine's client has exited and no container with the lease's label is running. A container
 * is the engine's child, not ours, so it can neither inherit the locks nor be ended as a process tree.
 */
export async function keepContainer(supervisor: Supervisor, command: readonly string[], caller: Caller): Promise<void> {
  const { machine, options, relay } = supervisor;
  const parsed = parseContainerCommand(command);
  const engine = new ContainerEngine(parsed.engine, machine.env);
  // An engine that does not answer should say so before the wait in the queue.
  await engine.containersOf("none");
  const id = newId();
  const { recorder, awaitPrerequisites } = await submit(machine, id, options, {
    type: "container",
    command: [...command],
  });
  let grant: Grant;
  try {
    await awaitPrerequisites(relay.abortSignal, caller.onPostponed);
    grant = await leaseFor(supervisor, id, command, caller);
  } catch (error) {
    throw recordError(recorder, error);
  }
  recorder.start(idsOf(grant.devices));
  const clientExit = newsOfClient("client exited");
  const { timedOut, waitedFor } = await seeOut(supervisor, grant, engine, caller);
  const cancellation = relay.abortSignal.aborted ? (grant.lease.file.cancellation() ?? {}) : undefined;
  grant.release();

  // With -d, the client's success says only that the container has started.
  const { exitCode: clientCode, interrupted } = (await clientExit) ?? {};
  const isClientsCodeFinal = clientCode !== undefined && (clientCode !== 0 || parsed.options.get("detach") !== "true");
  const code = waitedFor ?? (isClientsCodeFinal ? clientCode : await engine.exitCodeOf(id).catch(() => undefined));
  recorder.finish(endingOf(code, timedOut, cancellation ?? (interrupted && waitedFor === undefined ? {} : undefined)));
  await caller.report({ type: "released", timedOut, cancelled: cancellation !== undefined });
}

async function leaseFor(supervisor: Supervisor, id: string, command: readonly string[], { onWait }: Caller) {
  const grant = await supervisor.acquire({
    type: "job",
    id,
    job: id,
    command: shellJoin(command),
    onWait,
    graceMs: supervisor.limits.graceMs + ENGINE_SLACK_MS,
    // The container's processes may be root's, and their open files hidden from anybody else.
    reportsIdleness: ownUid() === 0,
  });
  if (grant.lease.isRecorded) return grant;
  const fix = "Repair the state folder, or set CHIPMUX_STATE_DIR.";
  throw new ChipmuxError("SYSTEM_ERROR", "a container's lease cannot be found or cancelled without a record", fix);
}

/**
 * Returns once the client and the container have gone, with the container's exit code if it has outlived the client.
 */
async function seeOut({ relay, limits, machine }: Supervisor, grant: Grant, engine: ContainerEngine, caller: Caller) {
  const stopRequested = deferred();
  let timedOut = false;
  let waitedFor: number | undefined;
  onAbort(relay.abortSignal, stopRequested.resolve);
  const stopTiming = grant.lease.whenTimeIsUp((limitMs) => {
    timedOut = true;
    machine.warn(`stopping the container: it has run for its limit of ${formatDuration(limitMs)}`);
    stopRequested.resolve();
  });
  caller.onStart(grant);

  const client = (await newsOfClient("client"))?.process;
  const running = () => untilAnswered(() => engine.containersOf(grant.id));
  const awaitEnd = async () => {
    while (client && liveProcesses.isRunning(client)) await sleep(CLIENT_POLL_MS);
    for (let containers = await running(); containers.length > 0; containers = await running()) {
      if (!timedOut && !relay.abortSignal.aborted) void caller.report({ type: "detached" });
      waitedFor = await engine
        .wait(containers, grant.lease.fds)
        .catch(() => sleep(ENGINE_RETRY_MS).then(() => undefined));
    }
  };
  const stopWhatRuns = async () => {
    const containers = await running();
    const graceMs = grant.lease.file.cancellation()?.graceMs ?? limits.graceMs;
    if (containers.length > 0) await engine.stop(containers, graceMs).catch(() => {});
    else if (client) askToStop(client);
  };

  const ended = awaitEnd();
  await Promise.race([ended, stopRequested.promise]);
  // Repeated, because the container may still have been on its way.
  for (let pauseMs = 0; !(await settlesWithin(ended, pauseMs)); pauseMs = ENGINE_RETRY_MS) await stopWhatRuns();
  stopTiming();
  return { timedOut, waitedFor };
}

function endingOf(code: number | undefined, timedOut: boolean, cancellation?: { by?: string }): JobEnding {
  if (timedOut) return { exitCode: TIMED_OUT, timedOut };
  if (cancellation)
    return { exitCode: code || signalExitCode("SIGTERM"), cancelled: true, cancelledBy: cancellation.by };
  return code === undefined ? { error: "the engine has not kept the container's exit code" } : { exitCode: code };
}

/** What the caller tells of the engine's `run` command; nothing if the caller hangs up first. */
function newsOfClient<T extends ClientNews["type"]>(type: T): Promise<Extract<ClientNews, { type: T }> | undefined> {
  return new Promise((resolve) => {
    if (!process.connected) resolve(undefined);
    process.once("disconnect", () => resolve(undefined));
    process.on("message", (told: Instruction | ClientNews) => {
      if (told.type === type) resolve(told as Extract<ClientNews, { type: T }>);
    });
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
