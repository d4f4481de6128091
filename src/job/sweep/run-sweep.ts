import { accessSync, constants, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { ChipmuxError, errnoOf, orUndefined, toChipmuxError } from "../../common/errors.js";
import { newId } from "../../common/ids.js";
import { shellJoin } from "../../common/text.js";
import { privateFolder } from "../../history/folders.js";
import type { JobRecorder } from "../../history/job-recorder.js";
import { Machine } from "../../host/machine.js";
import { signalExitCode } from "../../host/signals.js";
import { warnThrough } from "../../lease/options.js";
import type { Request } from "../../lease/request.js";
import type { JobOptions } from "../options.js";
import { describePostponement, type Submitted, submit } from "../submission.js";
import { prepareJob } from "../supervisor.js";
import { readSweep, type SweepSource } from "./input.js";
import { Ledger } from "./ledger.js";
import { LineJob, type LineOutcome } from "./line-job.js";
import type { SweepLine } from "./lines.js";
import { Narrator, type Say } from "./narrator.js";
import { awaitEarlierLines, lastingOptions, withEarlierOptions } from "./resume.js";
import { Scheduler } from "./scheduler.js";

/** Recording a large file in parts keeps the peak of memory low. */
const LINES_AT_ONCE = 500;

export interface SweepOptions extends JobOptions {
  /** The folder for the lines' logs. */
  logs?: string;
  /** At most this many jobs at once. The default is as many as the devices allow. */
  parallel?: number;
  /** Leaves out the lines that have succeeded since the file was last run without this. */
  resume?: boolean;
}

export interface SweepHooks {
  id?: string;
  /** The file that `say` writes to. */
  log?: string;
  /** Stops the sweep. Its reason is a signal's name. */
  signal: AbortSignal;
  say: Say;
  /** Called once the sweep and its first lines are in the history, with the jobs that it has to wait for. */
  onSubmitted?(id: string, awaited: string[]): void;
}

export interface SweepResult {
  id: string;
  exitCode: number;
  succeeded: number;
  failed: number;
  notRun: number;
  succeededBefore: number;
  setAside: string[];
  logs: string;
  tookMs: number;
  /** In the file's order. */
  jobs: LineOutcome[];
  /** Why some lines were not run or not read, unless the sweep was stopped. */
  error?: ChipmuxError;
  /** The log of a line that has failed on an accelerator. */
  logToExplain?: string;
}

/** Runs each line as a job of its own. Throws, with nothing started or recorded, for what is wrong from the outset. */
export async function runSweep(source: SweepSource, given: SweepOptions, hooks: SweepHooks): Promise<SweepResult> {
  const { id = newId(), log } = hooks;
  const machine = new Machine(given.env, warnThrough(given));
  const input = readSweep(source);
  const firstLines: SweepLine[] = (await unlessAborted(input.next(), hooks.signal)).value;
  const subject = { path: source.path, cwd: process.cwd(), commands: firstLines.map(({ command }) => command) };
  const ledger = new Ledger(machine, subject, given.resume === true);
  const earlier = ledger.earlierSweeps.at(-1);
  const whole = withEarlierOptions(given, earlier);
  const { logs: chosenLogs, parallel, resume, ...options } = whole;
  const { request } = await prepareJob(machine, options);
  if (resume)
    hooks.say(
      earlier ? `resuming sweep ${earlier.sweep}, with its options` : "there is nothing to resume, so every line runs",
    );

  const logs = createLogFolder(machine, chosenLogs, id);
  const command = shellJoin(["batch", source.path ?? "-"]);
  const submitted = await submit(machine, id, options, { type: "sweep", command, log, logs: resolve(logs) });
  const lasting = lastingOptions(whole);
  ledger.begin(id);
  ledger.noteOptions(id, lasting);
  const sweep = new Sweep({ ...hooks, ...submitted, request, options, lasting, ledger, logs });
  sweep.add(firstLines);
  hooks.onSubmitted?.(id, submitted.awaited);
  return sweep.run(input);
}

interface SweepTerms extends SweepHooks, Submitted {
  request: Request;
  options: JobOptions;
  /** Those that a resume takes over. */
  lasting: SweepOptions;
  ledger: Ledger;
  logs: string;
}

/** Joins a sweep's input, its scheduler, its ledger and its record. */
class Sweep {
  readonly #terms: SweepTerms;
  readonly #narrator: Narrator;
  readonly #scheduler: Scheduler;
  readonly #jobs: LineJob[] = [];
  readonly #startedMs = Date.now();
  #succeededBefore = 0;
  /** Those of the logs' names. A pipe's later lines may have more. */
  #digits = 0;
  #inputError?: ChipmuxError;
  #isOver = false;

  constructor(terms: SweepTerms) {
    const { recorder, ledger, request, options, lasting, signal } = terms;
    this.#terms = terms;
    this.#narrator = new Narrator(terms.say);
    this.#scheduler = new Scheduler({
      ...{ id: recorder.id, request, options, parallel: lasting.parallel, signal },
      isCancelled: () => recorder.cancelledBy() !== undefined,
      onSuccess: ({ key }) => ledger.noteSuccess(key),
      onEnd: (job) => this.#narrator.attemptEnded(job, this.#scheduler.ended, this.#jobs.length),
      onSetAside: (devices, failures) => this.#narrator.setAside(devices, failures),
    });
  }

  add(lines: readonly SweepLine[]): void {
    this.#narrator.linesRead(lines);
    this.#digits ||= String(lines.at(-1)?.line).length;
    for (let first = 0; first < lines.length; first += LINES_AT_ONCE) {
      const jobs = this.#submit(lines.slice(first, first + LINES_AT_ONCE));
      this.#jobs.push(...jobs);
      this.#scheduler.add(jobs);
    }
  }

  /** Records those that have not succeeded before. */
  #submit(lines: readonly SweepLine[]): LineJob[] {
    const { ledger, recorder, logs, options } = this.#terms;
    const logOf = ({ line }: SweepLine) => join(logs, `${String(line).padStart(this.#digits, "0")}.log`);
    const toRun = lines
      .map((source) => ({ source, key: ledger.keyOf(source.command), log: logOf(source) }))
      .filter(({ key }) => !ledger.hasSucceeded(key));
    this.#succeededBefore += lines.length - toRun.length;
    ledger.expect(toRun.map(({ key }) => key));
    const recorders = recorder.submitLines(
      toRun.map(({ source, log }) => ({ id: newId(), ...source, log: resolve(log) })),
    );
    return toRun.map(
      ({ source, key, log }, index) =>
        new LineJob(source, key, log, recorders[index] as JobRecorder, options.retries ?? 0),
    );
  }

  async run(input: AsyncIterable<SweepLine[]>): Promise<SweepResult> {
    const { recorder, ledger, lasting, request, signal, say, awaitPrerequisites } = this.#terms;
    void this.#feed(input);
    try {
      await awaitPrerequisites(signal, (id, awaited) => say(describePostponement(id, awaited)));
      // Once met, they need not be met again.
      if (lasting.after) ledger.noteOptions(recorder.id, { ...lasting, after: undefined });
      await awaitEarlierLines(request.machine, ledger.earlierSweeps, signal, say);
      recorder.start([]);
      return this.#conclude(await this.#scheduler.run());
    } catch (error) {
      return this.#conclude(toChipmuxError(error));
    }
  }

  /** After a mistake in a pipe, the lines that came before it are still run. */
  async #feed(input: AsyncIterable<SweepLine[]>): Promise<void> {
    try {
      for await (const lines of input) if (!this.#isOver) this.add(lines);
    } catch (error) {
      this.#inputError = toChipmuxError(error);
      this.#terms.say(`reading no more lines: ${this.#inputError.message}`, "red");
    }
    this.#scheduler.close();
  }

  #conclude(setback: ChipmuxError | undefined): SweepResult {
    const { recorder, ledger, signal, logs } = this.#terms;
    this.#isOver = true;
    // Before its end is recorded, since whoever waits for that may resume it at once.
    ledger.close();
    const cancelled = signal.aborted || recorder.cancelledBy() !== undefined;
    const error = cancelled ? undefined : (setback ?? this.#inputError);
    const jobs = this.#jobs.map((job) => job.outcome ?? job.endWithSweep(cancelled));
    const count = (wanted: LineOutcome["status"]) => jobs.filter(({ status }) => status === wanted).length;
    const [succeeded, failed, notRun] = [count("succeeded"), count("failed"), count("not run")];
    const ownCode = failed > 0 ? 1 : (error?.exitCode ?? Math.min(1, notRun));
    const exitCode = cancelled ? signalExitCode(signal.reason ?? "SIGTERM") : ownCode;
    recorder.finish({ exitCode, cancelled, error: error?.message }, error?.code === "SKIPPED" ? "skipped" : undefined);
    return {
      ...{ id: recorder.id, exitCode, succeeded, failed, notRun, logs, jobs, error },
      succeededBefore: this.#succeededBefore,
      setAside: this.#scheduler.health.setAside,
      tookMs: Date.now() - this.#startedMs,
      logToExplain: this.#jobs.find(({ latest }) => latest?.needsDiagnosis)?.log,
    };
  }
}

/** A pipe may never give a line. */
function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () =>
      reject(new ChipmuxError("ABORTED", "the sweep was stopped before its first line", "Nothing was run."));
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject);
  });
}

/** A folder that was not asked for must not keep the sweep from running, as where the home is read-only. */
function createLogFolder(machine: Machine, chosen: string | undefined, id: string): string {
  const name = `${new Date().toISOString().slice(0, 10)}-${id}`;
  const folder = chosen ?? join("chipmux-logs", name);
  try {
    mkdirSync(folder, { recursive: true });
    accessSync(folder, constants.W_OK);
    return folder;
  } catch (error) {
    const message = `cannot write logs in ${folder}`;
    const instead = chosen === undefined ? orUndefined(() => privateFolder(machine, `logs/${name}`)) : undefined;
    if (!instead)
      throw new ChipmuxError("BAD_FILE", `${message} (${errnoOf(error)})`, "Name another folder with --logs.", {
        cause: error,
      });
    machine.warn(`${message}, so they go to ${instead}`);
    return instead;
  }
}
