import { spawn } from "node:child_process";
import { errorFrom, orUndefined } from "../common/errors.js";
import { packagePath } from "../common/package.js";
import type { JobEnding } from "../history/details.js";
import { type JobEstate, JobRecorder } from "../history/job-recorder.js";
import { Machine } from "../host/machine.js";
import { signalExitCode } from "../host/signals.js";
import { withoutNodeSettings } from "../job/node-settings.js";
import type { SliceRunOptions } from "./options.js";
import type { Failure, LogRecord, Plan } from "./protocol.js";
import { describeTask } from "./tasks.js";

// A run in the history of the host that started it. Its chips are counted on their own hosts.

export const FOLLOWER_FD = 3;

export interface FollowerBrief {
  estate: JobEstate;
  address?: string;
}

export function recordRun({ id, task }: Plan, options: SliceRunOptions): JobRecorder {
  const { settings = process.env, name, signal: _, onOutput: _output, onNote: _note, ...given } = options;
  const command = task?.type === "command" ? [...task.command] : describeTask(task);
  const submission = { type: "slice", command, name, cwd: orUndefined(() => process.cwd()), options: given } as const;
  return JobRecorder.submit(new Machine(settings, options.onNote), id, submission, settings);
}

/** Follows the run's log in its entry. A run with no task ends well by being stopped. */
export function updateHistory(recorder: JobRecorder, record: LogRecord, hasTask: boolean): void {
  if (record.type === "ready") {
    recorder.endAttempt({});
    recorder.start([]);
  }
  if (record.type === "ended") recorder.finish(endingOf(record.error, hasTask));
}

function endingOf(failure: Failure | undefined, hasTask: boolean): JobEnding {
  if (!failure) return { exitCode: 0 };
  const { code, exitCode, signal, message } = failure;
  if (code === "ABORTED") return hasTask ? { exitCode: signalExitCode("SIGTERM"), cancelled: true } : { exitCode: 0 };
  return { exitCode: exitCode || errorFrom(failure).exitCode, signal, error: message };
}

/** Leaves a process behind that reads a detached run's log, and so learns how it ends. */
export function handToFollower(recorder: JobRecorder, { address, settings = process.env }: SliceRunOptions): void {
  const { fd, estate } = recorder.estate ?? {};
  if (!estate) return;
  const env = {
    ...withoutNodeSettings(settings),
    FOLLOWER_BRIEF: JSON.stringify({ estate, address } satisfies FollowerBrief),
  };
  const stdio = ["ignore", "ignore", "ignore", fd] as const;
  spawn(process.execPath, [packagePath("dist", "slice-follower.js")], { stdio: [...stdio], env, detached: true })
    .on("error", () => {})
    .unref();
  recorder.close();
}
