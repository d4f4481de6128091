import { writeSync } from "node:fs";
import { deferred, onAbort } from "../common/async.js";
import { ChipmuxError, orUndefined, toChipmuxError } from "../common/errors.js";
import { escapeForTerminal } from "../common/text.js";
import { pruneLogsBeside } from "../history/logs.js";
import { Machine } from "../host/machine.js";
import { exitProcess } from "../host/native.js";
import { idsOf } from "../inventory/discovery.js";
import type { Grant } from "../lease/grant.js";
import type { WaitStatus } from "../lease/options.js";
import { abortOnSignals } from "./abort-on-signals.js";
import type { ClientNews, DetachedTask, Instruction, Report, Task } from "./protocol.js";
import { runJob } from "./run-job.js";
import { Supervisor } from "./supervisor.js";
import type { SweepSource } from "./sweep/input.js";
import { LineRunner } from "./sweep/line-runner.js";

// The helper process: see helper-client.ts for the other side.

const hangup = deferred();
let supervisor: Supervisor | undefined;
let runner: Promise<LineRunner> | undefined;
let stopRequested = false;
/** Whether the caller has been told that it may go. */
let independent = false;

function report(message: Report): Promise<void> {
  return new Promise((resolve) => (process.connected ? process.send?.(message, () => resolve()) : resolve()));
}

/** For a detached job or sweep, whose stderr is its log. */
function writeToLog(message: string): void {
  orUndefined(() => writeSync(2, `chipmux: ${escapeForTerminal(message)}\n`));
}

function warn(message: string): void {
  if (independent) writeToLog(`warning: ${message}`);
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

const hooks = {
  onPostponed: (id: string, after: string[]) => void report({ type: "submitted", id, after }),
  onWait: (status: WaitStatus) => void report({ type: "waiting", status }),
  onStart({ id, devices, attachment: { env, unset = [] }, lease }: Grant): void {
    const { sinceMs, untilMs } = lease.file.record;
    void report({ type: "started", lease: { id, devices: idsOf(devices), env, unset, sinceMs, untilMs } });
  },
};

/** Wraps a report after which the caller may go without stopping the work. */
function thenIndependent<Arguments extends unknown[]>(tell: (...args: Arguments) => void) {
  return (...args: Arguments) => {
    tell(...args);
    independent = true;
  };
}

async function runDetached(task: DetachedTask): Promise<void> {
  const { id, log, work } = task;
  try {
    if ("source" in work) await runDetachedSweep(task, { ...work.source, fd: 0 });
    else {
      await runJob(await startSupervisor(task), work.command, {
        id,
        log,
        onPostponed: thenIndependent(hooks.onPostponed),
        onWait: thenIndependent(hooks.onWait),
        onStart: thenIndependent(hooks.onStart),
      });
    }
  } catch (error) {
    // Once the caller has gone, the error is only in the history.
    if (!independent) throw error;
  }
  if (log) pruneLogsBeside(log);
}

async function runDetachedSweep({ id, log, options }: DetachedTask, source: SweepSource): Promise<void> {
  const [{ runSweep }, { summarize }] = await Promise.all([
    import("./sweep/run-sweep.js"),
    import("./sweep/narrator.js"),
  ]);
  // What it says at the outset is for the caller too.
  const say = (message: string) => {
    writeToLog(message);
    if (!independent) void report({ type: "remark", message });
  };
  void hangup.promise.then(() => independent || process.kill(process.pid, "SIGTERM"));
  const result = await runSweep(
    source,
    { ...options, onWarning: warn },
    {
      id,
      log,
      say,
      signal: abortOnSignals(() => writeToLog("stopping the running jobs")),
      onSubmitted: thenIndependent(hooks.onPostponed),
    },
  );
  for (const message of [result.error?.message ?? [], summarize(result)].flat()) writeToLog(message);
}

async function hold(task: Task): Promise<void> {
  const keeper = await startSupervisor(task);
  const grant = await keeper.acquire({ type: "hold", command: "hold", onWait: hooks.onWait });
  if (!grant.lease.isRecorded) {
    const fix = "Repair the state folder, or set CHIPMUX_STATE_DIR. `chipmux run` works without it.";
    throw new ChipmuxError("SYSTEM_ERROR", "a hold cannot be used or released without a record", fix);
  }
  thenIndependent(hooks.onStart)(grant);
  // It may be days before this ends, and a working directory keeps its disk from being unmounted.
  process.chdir("/");
  await new Promise<void>((resolve) => {
    grant.lease.whenTimeIsUp(() => resolve());
    onAbort(keeper.relay.abortSignal, resolve);
  });
  grant.release();
}

async function perform(task: Task): Promise<void> {
  switch (task.type) {
    case "job":
      return report({ type: "finished", result: await runJob(await startSupervisor(task), task.command, hooks) });
    case "detached":
      return runDetached(task);
    case "hold":
      return hold(task);
    case "container": {
      const { keepContainer } = await import("./container-keeper.js");
      const caller = { ...hooks, onStart: thenIndependent(hooks.onStart), report };
      return keepContainer(await startSupervisor(task), task.command, caller);
    }
    case "slot": {
      const onLaunch = (devices: string[]) => void report({ type: "launching", devices });
      runner = startSupervisor(task).then((created) => new LineRunner(created, { onWait: hooks.onWait, onLaunch }));
      await runner;
      await hangup.promise;
      return (await runner).finish();
    }
  }
}

function reportFailure(error: unknown): Promise<void> {
  return report({ type: "failed", error: toChipmuxError(error).toJSON() });
}

async function obey(instruction: Instruction | ClientNews): Promise<void> {
  switch (instruction.type) {
    case "stop":
      return stop();
    case "relax":
      // A runner that could not be made has been reported by `perform`.
      return (await runner?.catch(() => undefined))?.relax();
    case "next": {
      const running = runner?.then((ready) => ready.run(instruction.assignment));
      return running?.then((result) => report({ type: "finished", result }), reportFailure);
    }
    case "client":
    case "client exited":
      // container-keeper.ts listens for these itself.
      return;
    default:
      await perform(instruction).catch(reportFailure);
      exitProcess(0);
  }
}

process.on("message", obey);

process.once("disconnect", () => {
  if (!independent) stop();
  hangup.resolve();
});

void report({ type: "ready" });
