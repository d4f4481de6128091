import { resolve } from "node:path";
import { onAbort } from "../../common/async.js";
import { overlap } from "../../common/collections.js";
import { type ChipmuxError, orUndefined } from "../../common/errors.js";
import { warnThrough } from "../../lease/options.js";
import { obeyRules, type Request } from "../../lease/request.js";
import type { JobOptions } from "../options.js";
import { deservesRetry, type JobOutcome } from "../outcome.js";
import type { Assignment } from "../protocol.js";
import { DeviceHealth } from "./health.js";
import type { LineJob } from "./line-job.js";
import { Slot } from "./slot.js";
import { isLaunchError, Slots, type Workload } from "./slots.js";

/** With this many lines that cannot be started, the fault is the host's, and the rest are not tried. */
const MOST_UNSTARTABLE = 12;
const LOOK_AROUND_MS = 500;

interface SchedulerListeners {
  /** Called before a success is recorded. */
  onSuccess(job: LineJob): void;
  /** Called when an attempt has ended, or a line that has had none. `job.outcome` is absent if it gets another. */
  onEnd(job: LineJob): void;
  onSetAside(devices: readonly string[], failures: number): void;
}

export interface SchedulerTerms extends SchedulerListeners {
  /** The sweep's. */
  id: string;
  request: Request;
  options: JobOptions;
  parallel?: number;
  signal: AbortSignal;
  isCancelled(): boolean;
}

/** Decides which line runs next, which devices it keeps away from, and whether it runs again. */
export class Scheduler implements Workload {
  readonly health = new DeviceHealth<LineJob>();
  /** How many lines have an outcome. */
  ended = 0;
  readonly #terms: SchedulerTerms;
  readonly #slots = new Slots(this, () => this.#createSlot());
  readonly #lines: LineJob[] = [];
  #taken = 0;
  /** Those that are to run again go first. */
  readonly #urgent: LineJob[] = [];
  readonly #running = new Map<LineJob, { devices: string[]; sinceMs: number }>();
  /** The lines that are waiting although the devices which they shun may be free. */
  readonly #choosy = new Map<LineJob, { slot: Slot; shunned: string[]; wasHopeless: boolean }>();
  readonly #missed = new Set<LineJob>();
  readonly #warned: Set<string>;
  #attemptsEnded = 0;
  #isOpen = true;
  #request: Request;

  constructor(terms: SchedulerTerms) {
    this.#terms = terms;
    this.#request = terms.request;
    this.#warned = new Set(terms.request.machine.warnings);
  }

  add(jobs: readonly LineJob[]): void {
    this.#lines.push(...jobs);
    this.#slots.fill();
  }

  /** No more lines will come. */
  close(): void {
    this.#isOpen = false;
    this.#slots.fill();
  }

  /** @returns Why some lines could not be run, unless the sweep has been stopped. */
  async run(): Promise<ChipmuxError | undefined> {
    const stopListening = onAbort(this.#terms.signal, () => this.#slots.stop());
    const lookAround = () => {
      this.#request = orUndefined(() => obeyRules(this.#request)) ?? this.#request;
      this.#relaxTheHopeless();
      // The pool may have grown, or a device's pause may have ended.
      this.#slots.fill();
    };
    const timer = setInterval(lookAround, LOOK_AROUND_MS);
    await this.#slots.run().finally(() => clearInterval(timer));
    stopListening();
    return this.hasWork() ? [...this.#missed].at(-1)?.miss : undefined;
  }

  hasWork(): boolean {
    return (this.#urgent.length > 0 || this.#taken < this.#lines.length) && !this.#isStopped();
  }

  isOpen(): boolean {
    return this.#isOpen && !this.#isStopped();
  }

  /** At least 1, so that if the rules leave the sweep no device, a slot finds out why. */
  capacity(): number {
    const { candidates, count, allowance } = this.#request;
    const shunned = [...this.health.setAside, ...this.#paused()];
    const usable = candidates.filter(({ id }) => !shunned.includes(id)).length;
    const lines = Math.floor(usable / count);
    // A retry that waits for other devices takes up a slot, so one more is opened for the devices that it shuns.
    const repeats = [...this.#choosy.keys()].filter(({ failedOn }) => failedOn.length > 0).length;
    const allowed = Math.floor((allowance.mostDevices ?? Number.POSITIVE_INFINITY) / count);
    return Math.max(1, Math.min(lines + Math.min(repeats, lines), allowed, this.#terms.parallel ?? allowed));
  }

  /** A line that cannot be started counts too, once, because the next line may start. */
  progress(): number {
    const unstartable = [...this.#missed].filter(({ miss }) => miss && isLaunchError(miss)).length;
    return 2 * this.#attemptsEnded + Math.min(unstartable, MOST_UNSTARTABLE);
  }

  async runNext(slot: Slot): Promise<ChipmuxError | undefined> {
    const job = this.#urgent.shift() ?? (this.#lines[this.#taken++] as LineJob);
    const { recorder, source } = job;
    // In this order, since whoever cancels a line marks it and then looks whether it has been taken up.
    recorder.wait();
    const cancelledBy = recorder.cancelledBy();
    if (cancelledBy) return this.#announce(job, job.endCancelled(`cancelled by ${cancelledBy}`));

    const knownBad = [...this.health.setAside];
    const avoiding = this.#avoidanceFor(job);
    const shunned = avoiding.hope?.shunned.flat();
    if (shunned) this.#choosy.set(job, { slot, shunned, wasHopeless: false });
    const assignment = { ...source, ...avoiding, id: recorder.id, sweep: this.#terms.id, attempt: recorder.attempts };
    const result = await slot.run({ ...assignment, logPath: resolve(job.log) }, (devices) => {
      this.#choosy.delete(job);
      this.#running.set(job, { devices, sinceMs: Date.now() });
      this.health.noteStart(devices);
      recorder.start(devices);
    });
    this.#choosy.delete(job);
    const tookMs = Date.now() - (this.#running.get(job)?.sinceMs ?? 0);
    this.#running.delete(job);
    this.#missed.delete(job);
    if (result.type === "finished") return this.#judge(job, result.outcome, tookMs, knownBad);
    if (result.type === "lost") return this.#announce(job, job.endLost(result.error));
    if (result.error.code !== "ABORTED") return this.#putBack(job, result.error);
    return this.#isStopped() ? undefined : this.#announce(job, job.endCancelled(result.error.message));
  }

  #isStopped(): boolean {
    return this.#terms.signal.aborted || this.#terms.isCancelled();
  }

  #paused(): string[] {
    const running = [...this.#running.values()].flatMap(({ devices }) => devices);
    return this.health.paused(running, Date.now());
  }

  #avoidanceFor({ failedOn }: LineJob): Pick<Assignment, "avoidance" | "hope"> {
    const { setAside, suspected } = this.health;
    const disfavoured = [...suspected, ...failedOn.flat()];
    if (setAside.length + disfavoured.length === 0) return {};
    // A line that is to show whose fault it was must keep off every device that is in doubt.
    const doubted = failedOn.some((devices) => overlap(devices, suspected)) ? suspected : this.#paused();
    const unwanted = [...failedOn, doubted].filter((ids) => ids.length > 0);
    return {
      avoidance: { shunned: [setAside], disfavoured },
      hope: unwanted.length > 0 ? { shunned: [setAside, ...unwanted], disfavoured } : undefined,
    };
  }

  /**
   * A line waits for other devices only while one of the sweep's own lines has some, since anybody else may keep theirs
   * for days. It gives up only at the second look, because at the first such a device may be on its way to it.
   */
  #relaxTheHopeless(): void {
    for (const [job, wait] of this.#choosy) {
      const isHopeless = [...this.#running.values()].every(({ devices }) => overlap(devices, wait.shunned));
      if (isHopeless && wait.wasHopeless) {
        wait.slot.relax();
        this.#choosy.delete(job);
      }
      wait.wasHopeless = isHopeless;
    }
  }

  #putBack(job: LineJob, miss: ChipmuxError): ChipmuxError {
    job.miss = miss;
    job.recorder.endAttempt({});
    job.recorder.putBack();
    this.#missed.add(job);
    // It goes to the back if the fault may be its own.
    if (isLaunchError(miss)) this.#lines.push(job);
    else this.#urgent.unshift(job);
    return miss;
  }

  /** @param knownBad The devices that had been set aside when it joined the queue. */
  #judge(job: LineJob, outcome: JobOutcome, tookMs: number, knownBad: readonly string[]): undefined {
    const { devices, exitCode } = outcome;
    const isFirst = job.latest === undefined;
    job.latest = outcome;
    if (exitCode === 0) this.#terms.onSuccess(job);
    else job.failedOn.unshift(devices);

    const mayRunAgain = deservesRetry(outcome) && !this.#isStopped();
    const isFaultOfDevice = overlap(devices, this.health.setAside) && !overlap(devices, knownBad);
    if (mayRunAgain && (isFaultOfDevice || job.retriesLeft-- > 0)) this.#announce(job, this.#runAgain(job));
    else this.#announce(job, job.endAs(outcome));
    if (exitCode === 0 || mayRunAgain) this.#judgeDevices(job, outcome, isFirst, tookMs);
  }

  /** Sets aside the devices that have proved bad, and runs again the lines that failed on them or can test them. */
  #judgeDevices(job: LineJob, outcome: JobOutcome, isFirst: boolean, tookMs: number): void {
    const attempt = {
      devices: outcome.devices,
      succeeded: outcome.exitCode === 0,
      isFirst,
      tookMs: outcome.timedOut ? Number.POSITIVE_INFINITY : tookMs,
    };
    const { setAside, trials } = this.health.noteEnd(job, attempt, Date.now(), ({ hasFailed }) => hasFailed);
    for (const { devices, strikes } of setAside) this.#terms.onSetAside(devices, strikes);
    for (const again of new Set([...trials, ...setAside.flatMap(({ lines }) => lines)]))
      if (again.hasFailed) this.#runAgain(again);
  }

  #runAgain(job: LineJob): undefined {
    if (job.outcome) this.ended--;
    job.outcome = undefined;
    job.recorder.endAttempt(job.latest ?? {});
    job.recorder.putBack();
    this.#urgent.push(job);
  }

  #announce(job: LineJob, outcome: LineJob["outcome"]): undefined {
    this.#attemptsEnded++;
    if (outcome) this.ended++;
    this.#terms.onEnd(job);
  }

  #createSlot(): Slot {
    const { options } = this.#terms;
    // Every helper meets the same trouble with the host, so each warning is passed on once.
    return new Slot(options, (message, line) => {
      if (!this.#warned.has(message)) warnThrough(options)(`line ${line}: ${message}`);
      this.#warned.add(message);
    });
  }
}
