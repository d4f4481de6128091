import { deepCopy } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { listChoices } from "../../common/text.js";
import type { DescribedArray, NumericArray } from "../array/array-like.js";
import { describe } from "../array/describe.js";
import type { HostArray, ModelMetadata, ModelValue, ValueInfo } from "../array/values.js";
import { DisposableBase, disposedError, retaining } from "../async/lifetime.js";
import { Context } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { ModelFormat, ModelSource, Models } from "../driver.js";
import type { Placement } from "../npu-options.js";
import type { PinnedMemory } from "../pinned/memory.js";
import { Tensor } from "../tensor/tensor.js";
import type { AcceleratorLike } from "../tensor/types.js";
import type { View } from "../tensor/view.js";
import { parseForDevice, parseForHost } from "./arguments.js";
import { checkBuckets } from "./buckets.js";
import {
  type ForwardOptions,
  type InferOptions,
  type PinnedOptions,
  parseDonated,
  parseOutputs,
  readCallOptions,
  requireTensorOutputs,
} from "./call-options.js";
import { type LaunchOptions, parseLaunchOptions } from "./launch-options.js";
import { LaunchedModel } from "./launched.js";
import { withNames } from "./names.js";
import { discardSource, MODEL_FORMATS, readSource } from "./source.js";

export type { ForwardOptions, InferOptions, LaunchOptions };

type Elements = NumericArray | readonly string[];
type ArrayInput = Elements | Tensor | DescribedArray<Elements>;

/** The shape may be left out unless more than one dimension is dynamic. */
export type ModelInput = ArrayInput | readonly ArrayInput[] | null;
export type PinnedArguments = readonly PinnedMemory[] | Readonly<Record<string, PinnedMemory>>;

/** A trained network. `load` it, `launch` it on a device, and then infer. */
export class Model extends DisposableBase {
  readonly format: ModelFormat;
  /** Dropped once launched or disposed of, since it may hold the bytes. */
  #source?: ModelSource;
  #launching?: { context: Context; done: Promise<void> };
  #launched?: LaunchedModel;
  #disposed = false;

  private constructor(source: ModelSource) {
    super();
    if (!source?.format) throw usageError("a Model cannot be made with `new`", "Use `await Model.load(path)`.");
    this.#source = source;
    this.format = source.format;
  }

  /** @param options `format` is needed only where neither the file's name nor its first bytes tell. */
  static async load(
    source: string | URL | Uint8Array | ArrayBufferLike,
    options: { format?: ModelFormat } = {},
  ): Promise<Model> {
    checkOptionNames(options, ["format"]);
    const { format } = options;
    if (format !== undefined && !MODEL_FORMATS.includes(format)) {
      throw usageError(`there is no model format ${describe(format)}`, `Use ${listChoices(MODEL_FORMATS)}.`);
    }
    return new Model(await readSource(source, format));
  }

  /** Compiles the model for an Accelerator or a Mesh, off the event loop. Harmless to call again with the same one. */
  async launch(accelerator: AcceleratorLike, options: LaunchOptions = {}): Promise<void> {
    const checked = parseLaunchOptions(options, this.format);
    const context = Context.of(accelerator);
    if (this.disposed) throw disposedError("Model");
    if (this.#launching && this.#launching.context !== context) {
      throw usageError("the model has been launched on another Accelerator", "Load it once for each.");
    }
    const source = this.#source;
    this.#launching ??= { context, done: this.#launch(context, checked) };
    try {
      await this.#launching.done;
    } catch (error) {
      this.#launching = undefined;
      throw error;
    } finally {
      // After a failure it is kept, for another attempt.
      if (!this.#source) discardSource(source);
    }
  }

  async #launch(
    context: Context,
    { maxPending = Number.POSITIVE_INFINITY, buckets, ...options }: LaunchOptions,
  ): Promise<void> {
    const { device } = context;
    const source = this.#source as ModelSource;
    const models = requireModelsFor(source, device);
    if (options.shard) device.requireMesh();
    context.makeRoom();
    await retaining([device.uses], async () => {
      const loaded = await device.queue.submit(() => models.load(source, options));
      const launched = new LaunchedModel(loaded, context, maxPending, buckets);
      try {
        if (this.#disposed || context.closed) throw disposedError(this.#disposed ? "Model" : "Accelerator");
        if (buckets) checkBuckets(buckets, loaded);
      } catch (error) {
        launched.dispose();
        throw error;
      }
      launched.disown = context.adopt(launched, this, source.size + (loaded.externalBytes ?? 0));
      this.#launched = launched;
      this.#source = undefined;
    });
  }

  get inputs(): ValueInfo[] {
    return deepCopy(this.#live().model.inputs);
  }

  /** Inputs that have a default, and so are not among `inputs`. A call overrides one by giving it by name. */
  get overridableInputs(): ValueInfo[] {
    return deepCopy(this.#live().model.overridableInputs ?? []);
  }

  get outputs(): ValueInfo[] {
    return deepCopy(this.#live().model.outputs);
  }

  /** What an ONNX model's file says about itself. */
  get metadata(): ModelMetadata | undefined {
    return deepCopy(this.#live().model.metadata);
  }

  /** The core mode and the cores of a model on an NPU. */
  get placement(): Placement | undefined {
    return deepCopy(this.#live().model.placement);
  }

  /** The asynchronous calls that are running or waiting. */
  get pending(): number {
    return this.#launched?.admission.pending ?? 0;
  }

  /** Resolves once the model has fewer calls pending than its device runs at once. A producer awaits it before each. */
  async ready(): Promise<void> {
    await this.#live().admission.ready();
  }

  /**
   * Runs on a copy of the inputs, off the event loop. Inputs given by name give outputs by name.
   * @typeParam Output For a model that gives strings, sequences or maps.
   */
  infer<Output extends ModelValue = HostArray>(
    inputs: readonly ModelInput[] | NumericArray,
    options?: InferOptions,
  ): Promise<Output[]>;
  infer<Output extends ModelValue = HostArray>(
    inputs: Readonly<Record<string, ModelInput>>,
    options?: InferOptions,
  ): Promise<Record<string, Output>>;
  async infer(inputs: unknown, options?: InferOptions): Promise<unknown> {
    const launched = this.#live();
    const { signal, outputs: names } = readCallOptions(options, ["signal", "outputs"]);
    const outputs = parseOutputs(names, launched.model.outputs);
    const { values, byName } = parseForHost(inputs, launched.model, launched.context.device);
    const results = await launched.run(values, { toHost: true, outputs, signal });
    return byName ? withNames(results, chosen(launched, outputs)) : results;
  }

  /** Blocks the event loop, and reads the inputs where they are. */
  inferSync<Output extends ModelValue = HostArray>(
    inputs: readonly ModelInput[] | NumericArray,
    options?: Pick<InferOptions, "outputs">,
  ): Output[];
  inferSync<Output extends ModelValue = HostArray>(
    inputs: Readonly<Record<string, ModelInput>>,
    options?: Pick<InferOptions, "outputs">,
  ): Record<string, Output>;
  inferSync(inputs: unknown, options?: InferOptions): unknown {
    const launched = this.#live();
    const outputs = parseOutputs(readCallOptions(options, ["outputs"]).outputs, launched.model.outputs);
    const { values, byName } = parseForHost(inputs, launched.model, launched.context.device);
    const results = launched.runSync(values, outputs);
    return byName ? withNames(results, chosen(launched, outputs)) : results;
  }

  /** Like `infer`, but gives Tensors that stay on the device, where they can be the inputs of the next call. */
  forward(inputs: readonly ModelInput[] | NumericArray | Tensor, options?: ForwardOptions): Promise<Tensor[]>;
  forward(inputs: Readonly<Record<string, ModelInput>>, options?: ForwardOptions): Promise<Record<string, Tensor>>;
  async forward(inputs: unknown, options?: ForwardOptions): Promise<unknown> {
    const launched = this.#live();
    const { signal, outputs: names, donate } = readCallOptions(options, ["signal", "outputs", "donate"]);
    const outputs = parseOutputs(names, launched.model.outputs);
    const infos = chosen(launched, outputs);
    requireTensorOutputs(infos, launched.context.device);
    const { values, byName } = parseForDevice(inputs, launched.model, launched.context.device);
    const views = await launched.run(values, { outputs, signal, donated: parseDonated(donate, values) });
    const tensors = views.map((view) => new Tensor(view as View));
    return byName ? withNames(tensors, infos) : tensors;
  }

  /** Runs in place, off the event loop. Leave the memory alone until it settles. Calls that share memory run in order. */
  async inferPinnedMemory(inputs: PinnedArguments, outputs: PinnedArguments, options?: PinnedOptions): Promise<void> {
    const launched = this.#live();
    const { signal } = readCallOptions(options, ["signal"]);
    await launched.runBound(launched.bindings.find(inputs, outputs), signal);
  }

  /** The fastest call: given lists, it copies and allocates nothing. It blocks the event loop. */
  inferPinnedMemorySync(inputs: PinnedArguments, outputs: PinnedArguments): void {
    const launched = this.#live();
    launched.runBoundSync(launched.bindings.find(inputs, outputs));
  }

  get disposed(): boolean {
    return this.#disposed || this.#launched?.disposed === true;
  }

  /** Calls that have been made still finish. Harmless to call again. */
  dispose(): void {
    this.#disposed = true;
    if (!this.#launching) discardSource(this.#source);
    this.#source = undefined;
    this.#launched?.dispose();
  }

  #live(): LaunchedModel {
    if (this.disposed) throw disposedError("Model");
    if (this.#launched) return this.#launched;
    throw new ChipmuxError(
      "NOT_LAUNCHED",
      "the model is not on a device yet",
      "First `await model.launch(accelerator)`.",
    );
  }
}

function requireModelsFor({ format, name }: ModelSource, { id, backend: { models } }: Device): Models {
  if (models?.formats.includes(format)) return models;
  const takes = models ? `${listChoices(models.formats)} models` : "no models";
  const fix = "Export the model for this device, or open the one that it is for.";
  throw new ChipmuxError("UNSUPPORTED", `${id} runs ${takes}, but ${name} is ${format}`, fix);
}

function chosen({ model }: LaunchedModel, outputs: readonly number[] | undefined): ValueInfo[] {
  return outputs?.map((index) => model.outputs[index] as ValueInfo) ?? model.outputs;
}
