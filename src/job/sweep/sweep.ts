import { join, resolve } from "node:path";
import { type ChipmuxError, toChipmuxError } from "../../common/errors.js";
import { newId } from "../../common/ids.js";
import type { JobRecorder } from "../../history/job-recorder.js";
import { signalExitCode } from "../../host/signals.js";
import type { Request } from "../../lease/request.js";
import type { JobOptions } from "../options.js";
import { describePostponement, type Submitted } from "../submission.js";
import type { Ledger } from "./ledger.js";
import { LineJob, type LineOutcome } from "./line-job.js";
import type { SweepLine } from "./lines.js";
import { Narrator } from "./narrator.js";
import { awaitEarlierLines } from "./resume.js";
import { Scheduler } from "./scheduler.js";
import type { SweepHooks, SweepOptions, SweepResult } from "./types.js";

/** Recording a large file in parts keeps the peak of memory low. */
const LINES_AT_ONCE = 500;

interface SweepTerms extends SweepHooks, Submitted {
  request: Request;
  options: JobOptions;
  /** The options that a resume takes over. */
  lasting: SweepOptions;
  ledger: Ledger;
  logs: string;
}

/** Joins a sweep's input, its scheduler, its ledger and its recorder. */
export class Sweep {
  readonly #terms: SweepTerms;
  readonly #narrator: Narrator;
  readonly #scheduler: Scheduler;
  readonly #jobs: LineJob[] = [];
  readonly #startedMs = Date.now();
  #succeededBefore = 0;
  /** How many digits a log's name has. A pipe's later lines may need more. */
  #digits = 0;
  #inputError?: ChipmuxError;
  #isOver = false;

  constructor(terms: SweepTerms) {
    const { recorder, ledger, request, options, lasting, signal } = terms;
    this.#terms = terms;
    this.#narrator = new Narrator(terms.say);
    this.#scheduler = new Scheduler({
      id: recorder.id,
      request,
      options,
      parallel: lasting.parallel,
      signal,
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
      // A resume need not wait for those jobs again.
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
      id: recorder.id,
      exitCode,
      succeeded,
      failed,
      notRun,
      logs,
      jobs,
      error,
      succeededBefore: this.#succeededBefore,
      setAside: this.#scheduler.health.setAside,
      tookMs: Date.now() - this.#startedMs,
      logToExplain: this.#jobs.find(({ latest }) => latest?.needsDiagnosis)?.log,
    };
  }
}
