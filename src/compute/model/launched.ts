import { range } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import type { ModelValue, ValueInfo } from "../array/values.js";
import { markingInUse, throwIfAborted } from "../async/call-queue.js";
import { disposedError, retaining, Uses } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import { isBuffer, type LoadedModel, type RunOptions, type Value } from "../driver.js";
import type { PinnedRegion } from "../pinned/region.js";
import { DeviceStorage } from "../tensor/storage.js";
import { View } from "../tensor/view.js";
import { Admission } from "./admission.js";
import type { Input } from "./arguments.js";
import { Bindings, type Bound } from "./bindings.js";
import { type Buckets, Padded } from "./buckets.js";
import { Loans } from "./loans.js";
import { Staging } from "./staging.js";

/** How to run a call. `donated` are among its tensors, and are disposed of as soon as it has been accepted. */
export type CallSettings = Omit<RunOptions, "donated"> & { donated?: readonly View[] };

/** A model on its device: its calls, and what they keep alive. */
export class LaunchedModel {
  readonly model: LoadedModel;
  readonly context: Context;
  readonly bindings: Bindings;
  disposed = false;
  readonly admission: Admission;
  /** Called on disposal. */
  disown?: () => void;
  readonly #uses: Uses;
  readonly #staging = new Staging();
  readonly #buckets?: Buckets;

  constructor(model: LoadedModel, context: Context, maxPending: number, buckets?: Buckets) {
    const { device } = context;
    this.#buckets = buckets;
    this.model = model;
    this.context = context;
    this.bindings = new Bindings(model, device);
    this.admission = new Admission(device.backend.concurrency, maxPending);
    device.uses.retain();
    this.#uses = new Uses(() => {
      this.bindings.free();
      model.free();
      device.uses.release();
    });
  }

  runSync(inputs: readonly Input[], outputs: readonly number[] | undefined): ModelValue[] {
    this.#assertLive();
    using padded = this.#padded(inputs);
    const loans = new Loans();
    try {
      const values = (padded?.inputs ?? inputs).map((input) => (input instanceof View ? loans.take(input) : input));
      return this.#cut(this.model.runSync(values, { toHost: true, outputs }) as ModelValue[], padded, outputs);
    } finally {
      loans.end();
    }
  }

  /** Gives values on the host if the call asks for that, and otherwise a view for each output. */
  run(inputs: readonly Input[], { donated = [], ...options }: CallSettings): Promise<(ModelValue | View)[]> {
    const { signal } = options;
    return this.#admit([], signal, async () => {
      const loans = new Loans();
      const values: Value[] = [];
      using padded = this.#padded(inputs);
      try {
        for (const input of padded?.inputs ?? inputs)
          values.push(input instanceof View ? loans.take(input) : this.#staging.copy(input));
        const reusable = positionsOfDonated(inputs, values, donated);
        for (const view of donated) view.dispose();
        if (!options.toHost) this.context.makeRoom();
        const work = () => this.model.run(values, { ...options, donated: reusable });
        const outputs = this.#received(await this.context.device.queue.submit(work, { signal }), signal);
        return this.#cut(outputs, padded, options.outputs);
      } finally {
        loans.end();
        if (!this.disposed) this.#staging.takeBack(values.filter((value) => !isBuffer(value)) as ModelValue[]);
      }
    });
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
    const held = [uses, ...regions.map((region) => region.uses)];
    const submit = () =>
      this.context.device.queue.submit(() => binding.run(signal), { signal, reads: inputs, writes: outputs });
    await markingInUse(inputs, outputs, () => this.#admit(held, signal, submit));
    throwIfAborted(signal);
  }

  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.disown?.();
    this.#staging.clear();
    this.#uses.release();
  }

  #padded(inputs: readonly Input[]): Padded | undefined {
    return this.#buckets && new Padded(this.#buckets, this.model, inputs);
  }

  #cut<Output extends Input>(
    outputs: Output[],
    padded: Padded | undefined,
    chosen: readonly number[] | undefined,
  ): Output[] {
    const infoOf = (index: number) => this.model.outputs[chosen?.[index] ?? index] as ValueInfo;
    if (!padded) return outputs;
    try {
      for (const [index, output] of outputs.entries()) padded.check(output, infoOf(index));
    } catch (error) {
      for (const output of outputs) if (output instanceof View) output.dispose();
      throw error;
    }
    return outputs.map((output, index) => padded.cut(output, infoOf(index)));
  }

  /** Checked at the last moment, since a getter on an argument can run any code. */
  #assertLive(): void {
    if (this.disposed) throw disposedError("Model");
  }

  /** Counts the call, and keeps the model and `held` alive until it has settled. */
  async #admit<T>(held: Uses[], signal: AbortSignal | undefined, call: () => Promise<T>): Promise<T> {
    this.#assertLive();
    this.admission.enter();
    try {
      throwIfAborted(signal);
      return await retaining([...held, this.#uses], call);
    } finally {
      this.admission.leave();
    }
  }

  /** Wraps each buffer in a view. If the call was aborted or its Accelerator has ended, it frees them and throws. */
  #received(outputs: Value[], signal: AbortSignal | undefined): (ModelValue | View)[] {
    const { context } = this;
    const isUnwanted = signal?.aborted || (context.closed && outputs.some(isBuffer));
    for (const buffer of outputs.filter(isBuffer))
      if (isUnwanted || buffer.spec.size === 0) context.device.tensors.free(buffer);
    throwIfAborted(signal);
    if (isUnwanted) throw disposedError("Accelerator");
    return outputs.map((output) =>
      isBuffer(output)
        ? new View(new DeviceStorage(context, output.spec, output.spec.size > 0 ? output : undefined))
        : output,
    );
  }
}

/** An empty tensor is passed as a value on the host, and so has no memory to give. */
function positionsOfDonated(inputs: readonly Input[], values: readonly Value[], donated: readonly View[]): number[] {
  return range(inputs.length).filter(
    (index) => donated.includes(inputs[index] as View) && isBuffer(values[index] as Value),
  );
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
