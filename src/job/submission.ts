import { type ChipmuxError, orUndefined, toChipmuxError } from "../common/errors.js";
import type { Submission } from "../history/details.js";
import { JobRecorder } from "../history/job-recorder.js";
import type { StoredJob } from "../history/stored-job.js";
import { isActive } from "../history/types.js";
import { passAsWaiter } from "../host/cleared-processes.js";
import type { Machine } from "../host/machine.js";
import { ownProcessId } from "../host/processes.js";
import { AbortedError } from "../lease/aborted.js";
import type { JobOptions } from "./options.js";

/** A job that is in the history, and may still have to wait for others. */
export interface Submitted {
  recorder: JobRecorder;
  /** The ids of the jobs that it follows and that have not ended. */
  awaited: string[];
  /** It has no lease and no ticket meanwhile. Throws if the job is to be skipped. */
  awaitPrerequisites(signal: AbortSignal, onPostponed?: (id: string, awaited: string[]) => void): Promise<void>;
}

/** Records a job that this process keeps. Throws, with nothing recorded, if it is to follow one that does not exist. */
export async function submit(
  machine: Machine,
  id: string,
  options: JobOptions,
  what: Pick<Submission, "type" | "command" | "log" | "logs">,
): Promise<Submitted> {
  const { env = machine.env, name, after, signal: _, onWait: _wait, onWarning: _warning, ...settings } = options;
  const prerequisites: StoredJob[] = after ? (await import("./find.js")).findJobs(machine, after) : [];
  const submission = {
    ...what,
    name,
    options: settings,
    cwd: orUndefined(() => process.cwd()),
    after: after && prerequisites.map(({ info }) => info.id),
    keeper: ownProcessId(),
  };
  const recorder = JobRecorder.submit(machine, id, submission, env);
  const awaited = prerequisites.flatMap(({ info }) => (isActive(info.state) ? info.id : []));
  return {
    recorder,
    awaited,
    async awaitPrerequisites(signal, onPostponed) {
      if (prerequisites.length === 0) return;
      if (awaited.length > 0) onPostponed?.(id, awaited);
      const stopPassingAsWaiter = passAsWaiter();
      await (await import("./await-jobs.js")).requireSuccess(prerequisites, signal).finally(stopPassingAsWaiter);
    },
  };
}

export function describePostponement(id: string, awaited: readonly string[]): string {
  return `waiting for ${awaited.join(", ")} to succeed, as ${id}`;
}

/**
 * Records the end of a job that an error has kept from running, or from running again.
 * @returns The error to throw, which names whoever has cancelled the job.
 */
export function recordError(recorder: JobRecorder, thrown: unknown): ChipmuxError {
  const by = recorder.cancelledBy();
  const error = by === undefined ? toChipmuxError(thrown) : new AbortedError(undefined, { by });
  const ending = { exitCode: error.exitCode, error: error.message };
  if (error instanceof AbortedError) recorder.finish({ ...ending, cancelled: true, cancelledBy: error.cancelledBy });
  else recorder.finish(ending, error.code === "SKIPPED" ? "skipped" : "failed");
  return error;
}

/** A cancellation can come at a moment when the job has no lease or ticket to note it in. */
export function throwIfCancelled(recorder: JobRecorder): void {
  const by = recorder.cancelledBy();
  if (by !== undefined) throw new AbortedError(undefined, { by });
}
