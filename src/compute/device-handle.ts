import { type DType, parseDType } from "./array/dtype.js";
import type { ScalarValue } from "./array/scalar.js";
import { parseShape, specOf } from "./array/shape.js";
import { DisposableBase, retaining } from "./async/lifetime.js";
import { Context } from "./device/context.js";
import type { Device } from "./device/device.js";
import type { MemoryAccess, ModelFormat } from "./driver.js";
import { rand, randn } from "./operators/random.js";
import { PinnedMemory } from "./pinned/memory.js";
import { PinnedRegion } from "./pinned/region.js";
import * as create from "./tensor/create.js";
import { fromData } from "./tensor/from-data.js";
import * as random from "./tensor/random.js";
import { Tensor } from "./tensor/tensor.js";
import { cloned } from "./tensor/transfer.js";
import type { DTypeOption, Index, TensorData, TensorOptions } from "./tensor/types.js";

export interface Capabilities {
  /** What computes on it, such as `ONNX Runtime 1.31.1`. */
  runtime: string;
  /** Empty if it runs no models. */
  modelFormats: ModelFormat[];
  /** Empty if it has no tensors. */
  tensorDTypes: DType[];
  pinnedDTypes: DType[];
  /** How it reaches pinned memory that is a model's input, and pinned memory that is a model's output. */
  pinnedAccess: MemoryAccess;
  pinnedOutputAccess: MemoryAccess;
  /** How many asynchronous calls run at once. Further ones wait their turn. */
  concurrency: number;
}

/** What an Accelerator and a Mesh have in common. */
export class DeviceHandle extends DisposableBase {
  /** Such as `cpu:0`, or `mesh(tpu:0,tpu:1)`. */
  readonly id: string;
  readonly capabilities: Capabilities;
  readonly #context: Context;

  /** @internal The new context takes over one of the device's uses. */
  constructor(device: Device) {
    super();
    this.#context = new Context(device, this);
    const { id, backend } = device;
    this.id = id;
    this.capabilities = {
      runtime: backend.runtime,
      modelFormats: [...(backend.models?.formats ?? [])],
      tensorDTypes: [...(backend.tensors?.dtypes ?? [])],
      pinnedDTypes: [...backend.pinned.dtypes],
      pinnedAccess: backend.pinned.access,
      pinnedOutputAccess: backend.pinned.outputAccess,
      concurrency: backend.concurrency,
    };
  }

  /** The memory starts as zeros. */
  allocatePinnedMemory<D extends DType = "float32">(shape: readonly Index[], dtype?: D): PinnedMemory<D> {
    const context = this.#context.assertOpen();
    const checked = parseDType(dtype ?? "float32", context.device.backend.pinned.dtypes, `pinned memory on ${this.id}`);
    return new PinnedMemory(...PinnedRegion.allocate(context, specOf(checked, parseShape(shape))));
  }

  /** Copies `data` to the device. Numbers become float32, bigints int64, and a typed array keeps its own type. */
  tensor(data: TensorData, options: TensorOptions = {}): Tensor {
    return new Tensor(fromData(this.#context, data, options));
  }

  /** float32 unless `value` is a bigint or a boolean. */
  full(shape: readonly Index[], value: ScalarValue, options: DTypeOption = {}): Tensor {
    return new Tensor(create.full(this.#context, shape, value, options));
  }

  zeros(shape: readonly Index[], options?: DTypeOption): Tensor {
    return this.full(shape, 0, options);
  }

  ones(shape: readonly Index[], options?: DTypeOption): Tensor {
    return this.full(shape, 1, options);
  }

  /** Holds zeros, rather than what an earlier tensor has left. With no elements, it has no storage. */
  empty(shape: readonly Index[], options?: DTypeOption): Tensor {
    return this.zeros(shape, options);
  }

  emptyStrided(shape: readonly Index[], strides: readonly Index[], options: DTypeOption = {}): Tensor {
    return new Tensor(create.emptyStrided(this.#context, shape, strides, options));
  }

  /** int64 if the bounds and the step are whole numbers, and otherwise float32. */
  arange(end: Index, options?: DTypeOption): Tensor;
  arange(start: Index, end: Index, options?: DTypeOption): Tensor;
  arange(start: Index, end: Index, step: Index, options?: DTypeOption): Tensor;
  arange(...args: unknown[]): Tensor {
    return new Tensor(create.arange(this.#context, args));
  }

  /** Uniform, from 0 and below 1. */
  rand(shape: readonly Index[], options: DTypeOption = {}): Tensor {
    return new Tensor(random.floats(rand, this.#context, shape, options));
  }

  /** Normal, with mean 0 and variance 1. */
  randn(shape: readonly Index[], options: DTypeOption = {}): Tensor {
    return new Tensor(random.floats(randn, this.#context, shape, options));
  }

  /** Whole numbers from `low` and below `high`, as int64 by default. */
  randint(high: Index, shape: readonly Index[], options?: DTypeOption): Tensor;
  randint(low: Index, high: Index, shape: readonly Index[], options?: DTypeOption): Tensor;
  randint(...args: unknown[]): Tensor {
    return new Tensor(random.integers(this.#context, args));
  }

  /** Makes its random numbers repeatable. A seed gives the same ones on every device. */
  manualSeed(seed: number | bigint): void {
    random.seed(this.#context, seed);
  }

  /** A copy of the generator's state, for a checkpoint. */
  getRngState(): Tensor {
    return new Tensor(cloned(random.generatorOf(this.#context)));
  }

  /** Goes on from a state that `getRngState` gave, on this device or another. */
  setRngState(state: Tensor): void {
    random.restore(this.#context, Tensor.unwrap(state));
  }

  /** Resolves once every tensor operation so far has finished. */
  async synchronize(): Promise<void> {
    const { uses, backend } = this.#context.assertOpen().device;
    await retaining([uses], async () => backend.tensors?.synchronize());
  }

  get disposed(): boolean {
    return this.#context.closed;
  }

  /** Calls under way still finish. A lease ends with the last Accelerator or Mesh that has it. Harmless to call again. */
  dispose(): void {
    this.#context.dispose();
  }
}
