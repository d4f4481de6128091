import { accessSync, constants, mkdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { onAbort, sleep } from "../common/async.js";
import { withoutUndefined } from "../common/collections.js";
import { ChipmuxError, type ErrorCode, errnoOf, orUndefined } from "../common/errors.js";
import { spareTasks } from "../host/limits.js";
import { Machine } from "../host/machine.js";
import { HEARTBEAT_MS } from "../inventory/claims.js";
import { warnThrough } from "../lease/options.js";
import { obeyPool, type Request, resolveRequest } from "../lease/request.js";
import { checkUseIsVisible, type JobOptions, type JobResult, limitsOf } from "./options.js";
import type { SweepLine } from "./sweep-file.js";
import { type SlotResult, SweepSlot } from "./sweep-slot.js";

/** A helper's threads, its heir, and a small job. */
const TASKS_PER_SLOT = 10;
/** A slot closes when this many lines in a row could not be started. It pauses for longer after each. */
const MOST_MISSES = 3;
/** With this many lines that cannot be started, the fault is the host's, and the rest are not tried. */
const MOST_UNSTARTABLE = 12;
const PAUSE_AFTER_MISS_MS = 200;
/** Any other error says that the slot will get no devices, whichever line it tries. */
const LAUNCH_ERRORS: ErrorCode[] = ["SYSTEM_ERROR", "NOT_EXECUTABLE", "COMMAND_NOT_FOUND"];

export interface SweepOutcome extends SweepLine, Partial<Omit<JobResult, "id" | "signal">> {
  status: "succeeded" | "failed" | "not run";
  /** Why it has no exit code. */
  error?: string;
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

/** Runs each line under a lease of its own size. */
export async function runSweep(lines: readonly SweepLine[], options: SweepOptions): Promise<SweepResult> {
  const machine = new Machine(options.env, warnThrough(options));
  limitsOf(options);
  const request = await resolveRequest(machine, options, { isolated: options.isolate });
  checkUseIsVisible(options, request);
  if (options.isolate) await (await import("./isolate.js")).prepareIsolation(machine);
  createLogFolder(options.logFolder);
  return new Sweep(lines, request, options).run();
}

class Sweep {
  readonly #lines: readonly SweepLine[];
  readonly #request: Request;
  readonly #options: SweepOptions;
  readonly #mostSlots: number;
  /** The next is last. */
  readonly #pending: SweepLine[];
  readonly #outcomes = new Map<number, SweepOutcome>();
  /** By line, the latest reason why it could not be started. */
  readonly #misses = new Map<number, ChipmuxError>();
  readonly #slots = new Map<SweepSlot, Promise<void>>();
  readonly #warned: Set<string>;

  constructor(lines: readonly SweepLine[], request: Request, options: SweepOptions) {
    this.#lines = lines;
    this.#request = request;
    this.#options = options;
    this.#mostSlots = Math.min(
      options.parallel ?? lines.length,
      Math.max(1, Math.floor(spareTasks() / TASKS_PER_SLOT)),
    );
    this.#pending = lines.toReversed();
    this.#warned = new Set(request.machine.warnings);
  }

  async run(): Promise<SweepResult> {
    const stopListening = onAbort(this.#options.signal, () => {
      for (const slot of this.#slots.keys()) slot.stop();
    });
    // A line can be handed back after the working slots have closed, so go round again while that gets anywhere.
    for (let done = -1; this.#hasWork() && this.#progress() > done; ) {
      done = this.#progress();
      await this.#runRound();
    }
    stopListening();
    const notRun = (job: SweepLine): SweepOutcome =>
      withoutUndefined({ ...job, status: "not run", error: this.#misses.get(job.line)?.message });
    return {
      outcomes: this.#lines.map((job) => this.#outcomes.get(job.line) ?? notRun(job)),
      error: this.#hasWork() ? [...this.#misses.values()].at(-1) : undefined,
    };
  }

  /** Finding that a line cannot be started counts too, the first time, since the next may be different. */
  #progress(): number {
    const unstartable = [...this.#misses.values()].filter(({ code }) => LAUNCH_ERRORS.includes(code)).length;
    return 2 * this.#outcomes.size + Math.min(unstartable, MOST_UNSTARTABLE);
  }

  #hasWork(): boolean {
    return this.#pending.length > 0 && !this.#options.signal?.aborted;
  }

  /** Returns when every slot has closed. A pool that grows meanwhile gets more of them. */
  async #runRound(): Promise<void> {
    let capacity = 0;
    const openSlots = () => {
      const before = capacity;
      const { candidates, count } = orUndefined(() => obeyPool(this.#request)) ?? { candidates: [], count: 1 };
      // Even a pool that leaves it nothing gets a slot, which finds out why.
      capacity = Math.min(this.#mostSlots, Math.max(1, Math.floor(candidates.length / count)));
      while (capacity > before && this.#slots.size < capacity && this.#hasWork()) this.#openSlot();
    };
    openSlots();
    const timer = setInterval(openSlots, HEARTBEAT_MS);
    while (this.#slots.size > 0) await Promise.all(this.#slots.values());
    clearInterval(timer);
  }

  #openSlot(): void {
    const { logFolder: _folder, parallel: _parallel, onOutcome: _onOutcome, ...jobOptions } = this.#options;
    // Every helper meets the same trouble with the host, so each warning is passed on once.
    const slot = new SweepSlot(jobOptions, (message, line) => {
      if (!this.#warned.has(message)) warnThrough(this.#options)(`line ${line}: ${message}`);
      this.#warned.add(message);
    });
    const closed = this.#fill(slot).finally(() => slot.close().then(() => this.#slots.delete(slot)));
    this.#slots.set(slot, closed);
  }

  async #fill(slot: SweepSlot): Promise<void> {
    const digits = String(this.#lines.at(-1)?.line).length;
    for (let misses = 0; misses < MOST_MISSES && this.#hasWork(); ) {
      const job = this.#pending.pop() as SweepLine;
      const log = join(this.#options.logFolder, `${String(job.line).padStart(digits, "0")}.log`);
      const result = await slot.run({ ...job, logPath: resolve(log) });
      if (result.type !== "never started" || result.error.code === "ABORTED") {
        misses = 0;
        this.#settle(job, log, result);
        continue;
      }
      this.#misses.delete(job.line);
      this.#misses.set(job.line, result.error);
      if (!LAUNCH_ERRORS.includes(result.error.code)) return void this.#pending.push(job);
      // It goes to the back, in case the fault is its own.
      this.#pending.unshift(job);
      await sleep(++misses * PAUSE_AFTER_MISS_MS);
    }
  }

  #settle(job: SweepLine, log: string, result: SlotResult): void {
    if (result.type === "never started" && this.#options.signal?.aborted) return;
    const outcome = withoutUndefined({ ...job, ...judge(result, log) });
    this.#misses.delete(job.line);
    this.#outcomes.set(job.line, outcome);
    this.#options.onOutcome(outcome, result.type === "finished" && result.outcome.needsDiagnosis === true);
  }
}

function judge(result: SlotResult, log: string): Omit<SweepOutcome, keyof SweepLine> {
  if (result.type === "never started") return { status: "not run", error: result.error.message, cancelled: true };
  if (result.type === "lost") return { status: "failed", error: result.error.message, log };
  const { exitCode, timedOut, unused, cancelled, cancelledBy, devices } = result.outcome;
  return {
    status: exitCode === 0 ? "succeeded" : "failed",
    exitCode,
    timedOut,
    unused,
    cancelled,
    cancelledBy,
    devices,
    log,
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
