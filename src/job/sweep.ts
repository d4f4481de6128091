import { accessSync, constants, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { range, withoutUndefined } from "../common/collections.js";
import { ChipmuxError, errnoOf, toChipmuxError } from "../common/errors.js";
import { Machine } from "../host/machine.js";
import { warnThrough } from "../lease/options.js";
import { resolveRequest } from "../lease/request.js";
import { Helper, plainOptions } from "./helper-client.js";
import { checkUseIsVisible, type JobOptions, type JobOutcome, limitsOf } from "./options.js";
import type { SweepLine } from "./sweep-file.js";

export interface SweepOutcome extends SweepLine {
  status: "succeeded" | "failed" | "not run";
  exitCode?: number;
  timedOut?: boolean;
  unused?: boolean;
  /** Why it has no exit code. */
  error?: string;
  devices?: string[];
  log?: string;
}

export interface SweepOptions extends JobOptions {
  logFolder: string;
  /** At most this many jobs at once. The default is as many as the devices allow. */
  parallel?: number;
  onOutcome(outcome: SweepOutcome, needsDiagnosis: boolean): void;
}

export interface SweepResult {
  /** In the file's order. */
  outcomes: SweepOutcome[];
  /** Why some jobs were not run, unless `signal` aborted. */
  error?: ChipmuxError;
}

/** Runs each line under a lease of its own size. Each slot has a helper, because a process can own one tree at a time. */
export async function runSweep(lines: readonly SweepLine[], options: SweepOptions): Promise<SweepResult> {
  const { logFolder, parallel = Number.POSITIVE_INFINITY, onOutcome, ...jobOptions } = options;
  const warn = warnThrough(options);
  const machine = new Machine(options.env, warn);
  limitsOf(options);
  const request = await resolveRequest(machine, jobOptions, { isolated: options.isolate });
  const { candidates, count } = request;
  checkUseIsVisible(options, request);
  if (options.isolate) await (await import("./isolate.js")).prepareIsolation(machine);
  createLogFolder(logFolder);

  const digits = String(lines.at(-1)?.line).length;
  const pending = lines.toReversed();
  const outcomes = new Map<number, SweepOutcome>();
  const warned = new Set(machine.warnings);
  const helpers = new Set<Helper>();
  let error: ChipmuxError | undefined;
  const settle = (outcome: SweepOutcome, needsDiagnosis = false) => {
    outcomes.set(outcome.line, withoutUndefined(outcome));
    onOutcome(outcome, needsDiagnosis);
  };

  // Every helper meets the same trouble with the host, so each warning is passed on once.
  const passOn = (message: string, job: SweepLine | undefined) => {
    if (!warned.has(message)) warn(job ? `line ${job.line}: ${message}` : message);
    warned.add(message);
  };
  const startHelper = (currentJob: () => SweepLine | undefined) => {
    const listeners = { onWait: options.onWait, onWarning: (message: string) => passOn(message, currentJob()) };
    const helper = new Helper({ stdio: ["ignore", "ignore", "inherit"], detached: true }, listeners);
    helper.send({ type: "sweep", options: plainOptions(jobOptions) });
    helpers.add(helper);
    return helper;
  };
  const fillSlot = async () => {
    let current: SweepLine | undefined;
    let helper = startHelper(() => current);
    while (pending.length > 0 && !options.signal?.aborted) {
      const job = pending.pop() as SweepLine;
      current = job;
      const log = join(logFolder, `${String(job.line).padStart(digits, "0")}.log`);
      if (!helper.child.connected) helper = startHelper(() => current);
      helper.send({ type: "next", job: { ...job, logPath: resolve(log) } });
      try {
        const { exitCode, timedOut, unused, devices, needsDiagnosis }: JobOutcome = (await helper.until("finished"))
          .result;
        const status = exitCode === 0 ? "succeeded" : "failed";
        settle({ ...job, status, exitCode, timedOut, unused, devices, log }, needsDiagnosis);
      } catch (thrown) {
        const failure = toChipmuxError(thrown);
        if (failure.code === "DEVICES_BUSY" || failure.code === "LEASE_ENDED") {
          // This slot will get no device, but another may still run the job.
          pending.push(job);
          error = failure;
          break;
        }
        if (!options.signal?.aborted) settle({ ...job, status: "failed", error: failure.message });
      }
    }
    helper.disconnect();
    await helper.exited;
  };

  const stopAll = () => {
    for (const helper of helpers) helper.send({ type: "stop" });
  };
  options.signal?.addEventListener("abort", stopAll);
  // A job can be handed back after the working slots have closed, so go round again while that gets anywhere.
  for (let done = -1; pending.length > 0 && outcomes.size > done && !options.signal?.aborted; ) {
    done = outcomes.size;
    await Promise.all(range(Math.min(parallel, pending.length, Math.floor(candidates.length / count))).map(fillSlot));
  }
  options.signal?.removeEventListener("abort", stopAll);
  return {
    outcomes: lines.map((job) => outcomes.get(job.line) ?? { ...job, status: "not run" }),
    error: pending.length > 0 ? error : undefined,
  };
}

function createLogFolder(folder: string): void {
  try {
    mkdirSync(folder, { recursive: true });
    accessSync(folder, constants.W_OK);
  } catch (error) {
    const message = `cannot write logs in ${folder} (${errnoOf(error)})`;
    throw new ChipmuxError("BAD_FILE", message, "Name another folder with --logs.", { cause: error });
  }
}
