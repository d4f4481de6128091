import { writeSync } from "node:fs";
import { deferred } from "../common/async.js";
import { ChipmuxError, orUndefined, toChipmuxError } from "../common/errors.js";
import { escapeForTerminal } from "../common/text.js";
import { Machine } from "../host/machine.js";
import { exitProcess } from "../host/native.js";
import { idsOf } from "../inventory/discovery.js";
import { AbortedError, type Grant } from "../lease/acquire.js";
import type { WaitStatus } from "../lease/options.js";
import { writeStatus } from "./detached-status.js";
import type { ClientStarted, Instruction, Report, Task } from "./protocol.js";
import { Supervisor } from "./supervisor.js";
import { SweepWorker } from "./sweep-worker.js";

// The helper process: see helper-client.ts for the other side.

const hangup = deferred();
let supervisor: Supervisor | undefined;
let worker: Promise<SweepWorker> | undefined;
let stopRequested = false;
/** Whether the caller has been told that it may go. */
let independent = false;

function report(message: Report): Promise<void> {
  return new Promise((resolve) => (process.connected ? process.send?.(message, () => resolve()) : resolve()));
}

function warn(message: string): void {
  // Once the caller has gone, stderr is the job's log.
  if (independent) orUndefined(() => writeSync(2, `chipmux: warning: ${escapeForTerminal(message)}\n`));
  else void report({ type: "warning", message });
}

function stop(): void {
  stopRequested = true;
  supervisor?.stop();
}

async function startSupervisor({ type, options }: Task): Promise<Supervisor> {
  supervisor = await Supervisor.create(new Machine(options.env, warn), options, {
    sharesGroup: type === "job",
    forHold: type === "hold",
  });
  if (stopRequested) supervisor.stop();
  return supervisor;
}

function onWait(status: WaitStatus): void {
  void report({ type: "waiting", status });
}

function onStart({ id, devices, attachment: { env, unset = [] }, lease }: Grant): void {
  const { untilMs } = lease.file.record;
  void report({ type: "started", lease: { id, devices: idsOf(devices), env, unset, untilMs } });
}

async function runDetached(task: Extract<Task, { type: "detached" }>): Promise<void> {
  const thenIndependent =
    <T>(tell: (value: T) => void) =>
    (value: T) => {
      tell(value);
      independent = true;
    };
  try {
    const hooks = { id: task.id, onWait: thenIndependent(onWait), onStart: thenIndependent(onStart) };
    writeStatus(task.statusPath, await (await startSupervisor(task)).runJob(task.command, hooks));
  } catch (thrown) {
    if (!independent) throw thrown;
    const error = toChipmuxError(thrown);
    const cancellation = error instanceof AbortedError ? { cancelled: true, cancelledBy: error.cancelledBy } : {};
    writeStatus(task.statusPath, { exitCode: error.exitCode, error: error.message, ...cancellation });
  }
}

async function hold(task: Extract<Task, { type: "hold" }>): Promise<void> {
  const holder = await startSupervisor(task);
  const grant = await holder.acquire({ type: "hold", command: "hold", durationMs: task.durationMs, onWait });
  if (!grant.lease.isRecorded) {
    const fix = "Repair the state folder, or set CHIPMUX_STATE_DIR. `chipmux run` works without it.";
    throw new ChipmuxError("SYSTEM_ERROR", "a hold cannot be used or released without a record", fix);
  }
  onStart(grant);
  independent = true;
  // It may be days before this ends, and a working directory keeps its disk from being unmounted.
  process.chdir("/");
  await new Promise((resolve) => {
    setTimeout(resolve, task.durationMs);
    holder.relay.abortSignal.addEventListener("abort", resolve);
  });
  grant.release();
}

async function perform(task: Task): Promise<void> {
  switch (task.type) {
    case "job": {
      const result = await (await startSupervisor(task)).runJob(task.command, { onWait, onStart });
      return report({ type: "finished", result });
    }
    case "detached":
      return runDetached(task);
    case "hold":
      return hold(task);
    case "container": {
      const { keepContainer } = await import("./container-keeper.js");
      const start = (grant: Grant) => {
        onStart(grant);
        independent = true;
      };
      return keepContainer(await startSupervisor(task), task, { onWait, onStart: start, report });
    }
    case "sweep":
      worker = startSupervisor(task).then(
        (created) => new SweepWorker(created, { onWait, onLaunch: () => void report({ type: "launching" }) }),
      );
      await worker;
      await hangup.promise;
      return (await worker).finish();
  }
}

function reportFailure(error: unknown): Promise<void> {
  return report({ type: "failed", error: toChipmuxError(error).toJSON() });
}

process.on("message", (instruction: Instruction | ClientStarted) => {
  if (instruction.type === "stop") return stop();
  if (instruction.type === "client") return;
  if (instruction.type === "next") {
    const running = worker?.then((ready) => ready.run(instruction.job));
    return running?.then((result) => report({ type: "finished", result }), reportFailure);
  }
  return perform(instruction)
    .catch(reportFailure)
    .then(() => exitProcess(0));
});

process.once("disconnect", () => {
  if (!independent) stop();
  hangup.resolve();
});

void report({ type: "ready" });
