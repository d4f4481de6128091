import { usageError } from "../../common/errors.js";
import { parseWhole } from "../array/arguments.js";
import type { NumericArray } from "../array/array-like.js";
import { guardBits } from "../array/bits-array.js";
import { describe } from "../array/describe.js";
import { type DType, isExotic, isFloat, isTypedArray, type TypedArray } from "../array/dtype.js";
import { encodeAll } from "../array/elements.js";
import { isHalf } from "../array/halves.js";
import type { ScalarValue } from "../array/scalar.js";
import { shapeMismatch } from "../array/shape.js";
import { DisposableBase, disposedError } from "../async/lifetime.js";
import type { MemoryAccess } from "../driver.js";
import { PinnedRegion } from "./region.js";

/** Page-aligned host memory that a model reads or writes in place. `Accelerator.allocatePinnedMemory` makes it. */
export class PinnedMemory<D extends DType = DType> extends DisposableBase {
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
    super();
    if (!(region instanceof PinnedRegion)) {
      throw usageError("PinnedMemory cannot be made with `new`", "Use accelerator.allocatePinnedMemory(shape, dtype).");
    }
    this.#region = region;
    this.dtype = region.spec.dtype as D;
    this.#data =
      isHalf(this.dtype) || (isExotic(this.dtype) && isFloat(this.dtype)) ? guardBits(data, this.dtype) : data;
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

  /**
   * Stores numbers from the element `offset` on, converted to the dtype. If one of them does not fit, none is stored.
   * @param values A typed array like `data` is copied as it is, so that a Uint16Array holds the bits of 16-bit floats.
   */
  set(values: NumericArray | readonly ScalarValue[], offset: number | bigint = 0): void {
    if (!Array.isArray(values) && !isTypedArray(values)) {
      throw usageError(`expected a list or a typed array, but got ${describe(values)}`, "Pass the elements in a row.");
    }
    const [start, { length }] = [parseWhole(offset, "offset", 0), this.data];
    if (start + values.length > length) {
      const message = `expected at most ${length} elements for ${this.#region.spec.key}, but got ${values.length} from ${start} on`;
      throw shapeMismatch(message, "Allocate more, or store fewer.");
    }
    const encoded = encodeAll(values, this.dtype);
    (this.data as Uint8Array).set(encoded as Uint8Array, start);
  }

  get disposed(): boolean {
    return this.#region.disposed;
  }

  /** Calls that have been made with it still finish. Harmless to call again. */
  dispose(): void {
    this.#region.dispose();
  }
}
