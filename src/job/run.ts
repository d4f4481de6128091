import { statSync } from "node:fs";
import { orUndefined, usageError } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import { throwIfAborted } from "../lease/aborted.js";
import { LEASE_OPTION_NAMES } from "../lease/options.js";
import { captureText, tooMuchOutput } from "./captured-output.js";
import { Helper, plainOptions } from "./helper-client.js";
import { checkCommand, type JobOptions } from "./options.js";
import { type JobOutcome, type JobResult, resultOf } from "./outcome.js";

export interface RunOptions extends JobOptions {
  cwd?: string;
  /** Collects the job's output in the result and gives it no input. Otherwise it shares this process's streams. */
  capture?: boolean;
  /** Called when the devices have been granted, for each attempt. */
  onStart?: (lease: { id: string; devices: string[] }) => void;
}

const OPTION_NAMES = [
  ...LEASE_OPTION_NAMES,
  "timeout",
  "requireUse",
  "grace",
  "isolate",
  "linger",
  "after",
  "retries",
  "cwd",
  "capture",
  "onStart",
];

export interface RunResult extends JobResult {
  /** With `capture`. */
  stdout?: string;
  stderr?: string;
}

/**
 * Leases devices, runs a command on them, and resolves once its whole process tree has ended. A job that fails is a
 * result, not an error. `signal` leaves the queue or stops the job, and so does the exit of this process.
 */
export async function run(command: readonly string[], options: RunOptions = {}): Promise<RunResult> {
  checkOptionNames(options, OPTION_NAMES);
  const { cwd, capture, onStart, ...jobOptions } = options;
  const { signal } = options;
  checkCommand(command);
  if (cwd !== undefined && !orUndefined(() => statSync(cwd).isDirectory())) {
    throw usageError(`cwd is "${cwd}", which is not a folder`, "Create it, or leave the option out.");
  }
  throwIfAborted(signal);
  const task = { type: "job", command, options: plainOptions(jobOptions) } as const;

  const helper = new Helper(
    { stdio: capture ? ["ignore", "pipe", "pipe"] : ["inherit", "inherit", "inherit"], detached: false, cwd },
    options,
  );
  const output = Promise.all(
    [helper.child.stdout, helper.child.stderr].map((stream) => (stream ? captureText(stream) : "")),
  );
  // Seen by the await below, unless the job has failed first.
  output.catch(() => {});
  const stop = () => helper.send({ type: "stop" });
  signal?.addEventListener("abort", stop);
  try {
    helper.send(task);
    const result = resultOf(await follow(helper, onStart));
    const [stdout, stderr] = await output;
    if (stdout === undefined || stderr === undefined) throw tooMuchOutput(result.exitCode);
    return capture ? { ...result, stdout, stderr } : result;
  } finally {
    signal?.removeEventListener("abort", stop);
    await helper.dismiss();
  }
}

async function follow(helper: Helper, onStart: RunOptions["onStart"]): Promise<JobOutcome> {
  for (let jobId: string | undefined; ; ) {
    const report = await helper.until("started", "finished");
    if (report.type === "finished") return report.result;
    jobId ??= report.lease.id;
    onStart?.({ id: jobId, devices: report.lease.devices });
  }
}
