import { ChipmuxError } from "../../common/errors.js";
import type { ModelValue } from "../array/values.js";
import { type CallOptions, throwIfAborted } from "../async/call-queue.js";
import { disposedError, holding, Uses } from "../async/lifetime.js";
import type { Device } from "../device/device.js";
import type { Program } from "../driver.js";
import type { PinnedRegion } from "../pinned/region.js";
import { Admission } from "./admission.js";
import { Bindings, type Bound } from "./bindings.js";
import { Staging } from "./staging.js";

/** A model on its device: its calls, and what they keep alive. */
export class LaunchedModel {
  readonly program: Program;
  readonly bindings: Bindings;
  disposed = false;
  readonly admission: Admission;
  /** Called on disposal. */
  disown?: () => void;
  readonly #device: Device;
  readonly #uses: Uses;
  readonly #staging = new Staging();

  constructor(program: Program, device: Device, maxPending: number) {
    this.program = program;
    this.bindings = new Bindings(program, device);
    this.#device = device;
    this.admission = new Admission(device.backend.concurrency, maxPending);
    device.uses.retain();
    this.#uses = new Uses(() => {
      this.bindings.free();
      program.free();
      device.uses.release();
    });
  }

  runSync(inputs: ModelValue[]): ModelValue[] {
    this.#assertLive();
    return this.program.runSync(inputs);
  }

  async run(inputs: ModelValue[], signal: AbortSignal | undefined): Promise<ModelValue[]> {
    const copies = inputs.map((input) => this.#staging.copy(input));
    try {
      return await this.#submit(() => this.program.run(copies, signal), { signal }, []);
    } finally {
      if (!this.disposed) this.#staging.takeBack(copies);
    }
  }

  runBoundSync({ inputs, outputs, binding }: Bound): void {
    this.#assertLive();
    if (inputs.some(isUnreadable) || outputs.some(isUnwritable)) {
      [...inputs, ...outputs].forEach(assertNotDisposed);
      const message = "that pinned memory is in use by an asynchronous call";
      throw new ChipmuxError("STILL_IN_USE", message, "Await that call first, or make this one asynchronous too.");
    }
    binding.runSync();
  }

  async runBound({ inputs, outputs, binding, uses }: Bound, signal: AbortSignal | undefined): Promise<void> {
    const regions = [...inputs, ...outputs];
    regions.forEach(assertNotDisposed);
    const count = (change: number) => {
      for (const region of inputs) region.readers += change;
      for (const region of outputs) region.writers += change;
    };
    count(1);
    try {
      const held = [uses, ...regions.map((region) => region.uses)];
      await this.#submit(() => binding.run(signal), { signal, reads: inputs, writes: outputs }, held);
    } finally {
      count(-1);
    }
  }

  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.disown?.();
    this.#staging.clear();
    this.#uses.release();
  }

  /** Checked at the last moment, since a getter on an argument can run any code. */
  #assertLive(): void {
    if (this.disposed) throw disposedError("Model");
  }

  async #submit<T>(work: () => Promise<T>, options: CallOptions, held: Uses[]): Promise<T> {
    this.#assertLive();
    this.admission.enter();
    try {
      const result = await holding([...held, this.#uses], () => this.#device.queue.submit(work, options));
      throwIfAborted(options.signal);
      return result;
    } finally {
      this.admission.leave();
    }
  }
}

function isUnreadable(region: PinnedRegion): boolean {
  return region.disposed || region.writers > 0;
}

function isUnwritable(region: PinnedRegion): boolean {
  return isUnreadable(region) || region.readers > 0;
}

function assertNotDisposed(region: PinnedRegion): void {
  if (region.disposed) throw disposedError("PinnedMemory");
}
