import { newId } from "../common/ids.js";
import { shellJoin } from "../common/text.js";
import type { JobRecorder } from "../history/job-recorder.js";
import { requireExecutable } from "../host/executables.js";
import { idsOf } from "../inventory/discovery.js";
import type { Grant } from "../lease/grant.js";
import type { Purpose } from "../lease/purpose.js";
import { checkCommand, jobVariables } from "./options.js";
import { deservesRetry, type JobOutcome } from "./outcome.js";
import { recordError, submit, throwIfCancelled } from "./submission.js";
import type { Launch, Supervisor } from "./supervisor.js";

export interface JobHooks extends Pick<Purpose, "id" | "onWait">, Pick<Launch, "fds"> {
  /** The file that the job's output goes to. */
  log?: string;
  /** Called if it has to wait for these jobs to succeed. */
  onPostponed?(id: string, awaited: string[]): void;
  /** Called at each attempt's grant. */
  onStart?(grant: Grant): void;
}

/** Takes a job through its whole life: its submission, the jobs that it follows, and each of its attempts. */
export async function runJob(supervisor: Supervisor, command: readonly string[], hooks: JobHooks): Promise<JobOutcome> {
  const { machine, options, relay } = supervisor;
  const { id = newId(), log } = hooks;
  checkCommand(command);
  // The jobs that it follows may be what builds it.
  if (!options.after?.length) requireExecutable(command[0] as string, machine.env);
  const { recorder, awaitPrerequisites } = await submit(machine, id, options, {
    type: "run",
    command: [...command],
    log,
  });
  try {
    await awaitPrerequisites(relay.abortSignal, hooks.onPostponed);
    const outcome = await attemptUntilDone(supervisor, recorder, command, hooks);
    recorder.finish({ ...outcome, cancelled: outcome.cancelled ?? outcome.interrupted });
    return { ...outcome, id, ...(options.retries ? { attempts: recorder.attempts } : {}) };
  } catch (error) {
    throw recordError(recorder, error);
  }
}

async function attemptUntilDone(
  supervisor: Supervisor,
  recorder: JobRecorder,
  command: readonly string[],
  hooks: JobHooks,
) {
  const { retries = 0 } = supervisor.options;
  const failedOn: string[] = [];
  for (;;) {
    const outcome = await attempt(supervisor, recorder, command, hooks, failedOn);
    const wasToldToEnd = supervisor.relay.received !== undefined;
    if (recorder.attempts > retries || !deservesRetry(outcome) || wasToldToEnd) return outcome;
    recorder.endAttempt(outcome);
    recorder.wait();
    failedOn.push(...outcome.devices);
    supervisor.machine.warn(
      `attempt ${recorder.attempts} of ${retries + 1} has ended with exit code ${outcome.exitCode} on ${outcome.devices.join(",")}; trying again`,
    );
  }
}

async function attempt(
  supervisor: Supervisor,
  recorder: JobRecorder,
  command: readonly string[],
  { fds, onStart, onWait }: JobHooks,
  failedOn: string[],
): Promise<JobOutcome> {
  const { id, attempts } = recorder;
  // Waiters remember the place of a ticket by its id, so each later attempt has a new one.
  const purpose = { type: "job", id: attempts === 0 ? id : undefined, job: id, command: shellJoin(command) } as const;
  const avoidance = attempts === 0 ? undefined : { shunned: [], disfavoured: failedOn };
  const grant = await supervisor.acquire({ ...purpose, onWait }, avoidance);
  try {
    throwIfCancelled(recorder);
    recorder.start(idsOf(grant.devices));
    onStart?.(grant);
    return await supervisor.execute(grant, command, { fds, env: jobVariables(id, attempts, supervisor.options) });
  } finally {
    grant.release();
  }
}
