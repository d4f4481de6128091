/// <reference lib="esnext.disposable" preserve="true" />
import { usageError } from "../common/errors.js";
import { describe } from "./describe.js";
import type { MemoryAccess } from "./driver.js";
import type { DType, TypedArray } from "./dtype.js";
import { disposedError } from "./lifetime.js";
import { PinnedRegion } from "./pinned-region.js";

/** Page-aligned host memory that a model reads or writes in place. `Accelerator.allocatePinnedMemory` makes it. */
export class PinnedMemory<D extends DType = DType> implements Disposable {
  readonly dtype: D;
  readonly shape: readonly number[];
  readonly byteLength: number;
  /** False if the limit on locked memory (`ulimit -l`) did not allow it. It works the same, but may be swapped out. */
  readonly locked: boolean;
  /** How the device reaches it. */
  readonly access: MemoryAccess;
  readonly #region: PinnedRegion;
  readonly #data: TypedArray;

  /** @internal */
  constructor(region: PinnedRegion, data: TypedArray) {
    if (!(region instanceof PinnedRegion)) {
      throw usageError("PinnedMemory cannot be made with `new`", "Use accelerator.allocatePinnedMemory(shape, dtype).");
    }
    this.#region = region;
    this.#data = data;
    this.dtype = region.spec.dtype as D;
    this.shape = region.spec.shape;
    this.byteLength = data.byteLength;
    this.locked = region.block.locked;
    this.access = region.block.access;
  }

  /** @internal */
  static regionOf(value: unknown): PinnedRegion {
    if (typeof value !== "object" || value === null || !(#region in value)) {
      const fix = "Make it with accelerator.allocatePinnedMemory, or pass plain arrays to `infer`.";
      throw usageError(`expected PinnedMemory, but got ${describe(value)}`, fix);
    }
    if (value.#region.disposed) throw disposedError("PinnedMemory");
    return value.#region;
  }

  /** A typed array over the pages. After `dispose`, it and every view of it are empty. */
  get data(): TypedArray<D> {
    PinnedMemory.regionOf(this);
    return this.#data as TypedArray<D>;
  }

  get disposed(): boolean {
    return this.#region.disposed;
  }

  /** Calls that have been made with it still finish. Harmless to call again. */
  dispose(): void {
    this.#region.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }
}
