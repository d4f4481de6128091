/// <reference lib="esnext.disposable" preserve="true" />

import { ChipmuxError, errorFrom } from "../common/errors.js";
import type { WorkingFolder } from "./folder.js";
import type { ReserveOptions } from "./options.js";
import { Draft } from "./plan.js";
import type { Failure, LogRecord, SliceHost, Task } from "./protocol.js";
import { Results, type SliceResult } from "./results.js";
import { SliceRun } from "./run.js";
import { commandTask, functionTask, type ModulePath } from "./tasks.js";

/** Slices that belong to this process until it releases them or exits. Calls run one at a time, in order. */
export interface ReservedSlice extends AsyncDisposable {
  readonly id: string;
  /** Slice by slice, in worker order. */
  readonly hosts: readonly SliceHost[];
  /** How many ranks each call has. */
  readonly ranks: number;
  /** Runs a command on every rank. A rank that fails is a result, and the slices stay reserved. */
  run(command: readonly string[]): Promise<SliceResult>;
  /** Calls an exported function on every rank. Each rank keeps one process, and so its modules' state. */
  call<T = unknown>(module: ModulePath, name: string, args?: readonly unknown[]): Promise<T[]>;
  /** Stops any call, and resolves once the slices are free. Harmless to call again. */
  release(): Promise<void>;
  /** Starts to release them. */
  dispose(): void;
}

/** Resolves once every host has been checked, and has its lease and its files. */
export async function reserveSlice(options: ReserveOptions = {}): Promise<ReservedSlice> {
  const draft = new Draft(options, { retries: false });
  const run = await SliceRun.from(draft);
  return new Reservation(run, new Results(run.id, options), draft.folder).open();
}

/** It reads the run's records only while somebody waits, so that when idle it keeps no process from exiting. */
class Reservation implements ReservedSlice {
  readonly #run: SliceRun;
  readonly #results: Results;
  readonly #folder?: WorkingFolder;
  readonly #records: AsyncGenerator<LogRecord>;
  #turn: Promise<unknown> = Promise.resolve();
  #calls = 0;
  /** Why nothing more can be called. */
  #ending?: unknown;
  #released?: Promise<void>;

  constructor(run: SliceRun, results: Results, folder: WorkingFolder | undefined) {
    this.#run = run;
    this.#results = results;
    this.#folder = folder;
    this.#records = run.start();
  }

  get id(): string {
    return this.#run.id;
  }

  get hosts(): readonly SliceHost[] {
    return this.#results.hosts;
  }

  get ranks(): number {
    return this.#results.rankCount;
  }

  async open(): Promise<this> {
    await this.#readUntil("ready");
    return this;
  }

  async run(command: readonly string[]): Promise<SliceResult> {
    return this.#perform(commandTask(command), (failure) => this.#results.ofCommand(failure));
  }

  async call<T>(module: ModulePath, name: string, args: readonly unknown[] = []): Promise<T[]> {
    const task = functionTask(this.#folder, module, name, args);
    return this.#perform(task, (failure) => this.#results.ofFunction<T>(failure));
  }

  release(): Promise<void> {
    this.#released ??= this.#stop();
    return this.#released;
  }

  dispose(): void {
    // If the cluster cannot be told, it frees the slices for want of heartbeats.
    this.release().catch(() => {});
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  async #stop(): Promise<void> {
    if (this.#ending) return;
    await this.#run.stop();
    await this.#turn;
    await this.#readUntil().catch(() => {});
  }

  #perform<T>(task: Task, conclude: (failure: Failure | undefined) => T): Promise<T> {
    const result = this.#turn.then(async () => {
      if (this.#released) throw new ChipmuxError("DISPOSED", "the slice has been released", "Reserve it again.");
      if (this.#ending) throw this.#ending;
      this.#results.clear();
      // Counted only once it is sent, since the driver waits for each number in turn.
      await this.#run.call(this.#calls + 1, task);
      this.#calls++;
      return conclude(await this.#readUntil("done"));
    });
    this.#turn = result.catch(() => {});
    return result;
  }

  /** Throws if the run ends first. */
  async #readUntil(type?: "ready" | "done"): Promise<Failure | undefined> {
    try {
      for (let next = await this.#records.next(); !next.done; next = await this.#records.next()) {
        const record = next.value;
        this.#results.add(record);
        if (record.type === "ended" && record.error) throw errorFrom(record.error);
        if (record.type === type) return record.type === "done" ? record.failure : undefined;
      }
      throw new ChipmuxError("ABORTED", "the reservation has ended", "Reserve the slice again.");
    } catch (error) {
      this.#ending ??= error;
      await this.#records.return(undefined);
      throw error;
    }
  }
}
