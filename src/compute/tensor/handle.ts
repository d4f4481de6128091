import { product, sum } from "../../common/collections.js";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { formatShape } from "../array/describe.js";
import type { DType, TypedArray } from "../array/dtype.js";
import type { ScalarValue } from "../array/scalar.js";
import { parseIndex, shapeMismatch } from "../array/shape.js";
import { DisposableBase } from "../async/lifetime.js";
import { formatTensor, nest } from "./format.js";
import { joinScope, leaveScopes } from "./scope.js";
import { shardingOf } from "./sharding.js";
import { TracedStorage } from "./storage.js";
import { notTraceable, requireReshapable } from "./trace.js";
import { download, downloadSync, elementsOf } from "./transfer.js";
import type { Nested, Sharding } from "./types.js";
import { View } from "./view.js";

/** V8 ends the process, rather than throw, when lists outgrow its heap. */
const LONGEST_LIST = 2 ** 24;

/** The part of a Tensor that computes nothing: what it is, its values, and its lifetime. */
export class TensorHandle extends DisposableBase {
  #view: View;

  /** @internal */
  constructor(view: View) {
    super();
    if (!(view instanceof View))
      throw usageError("a Tensor cannot be made with `new`", "Use accelerator.tensor(data).");
    this.#view = view;
    joinScope(this);
  }

  /** @internal A tensor's view, or any other value as it is. */
  static unwrap(value: TensorHandle): View;
  /** @internal */
  static unwrap(value: unknown): unknown;
  static unwrap(value: unknown): unknown {
    return typeof value === "object" && value !== null && #view in value ? value.#view : value;
  }

  /** @internal Makes `tensor` stand for another view. */
  static repoint<T extends TensorHandle>(tensor: T, view: View): T {
    const { storage } = tensor.#view;
    using offered = view;
    requireReshapable(tensor.#view);
    storage.reshapes++;
    tensor.#view.dispose();
    tensor.#view = offered.with();
    return tensor;
  }

  get shape(): readonly number[] {
    return this.#view.spec.shape;
  }

  get dtype(): DType {
    return this.#view.spec.dtype;
  }

  /** The id of its device, such as `cpu:0`. */
  get device(): string {
    return this.#view.storage.context.device.id;
  }

  /** Undefined unless it is on a Mesh. It blocks until the operation that makes the tensor has started. */
  get sharding(): Sharding | undefined {
    return shardingOf(this.#view);
  }

  get ndim(): number {
    return this.shape.length;
  }

  dim(): number {
    return this.ndim;
  }

  size(): readonly number[];
  size(dim: number): number;
  size(dim?: number): unknown {
    return dim === undefined ? this.shape : this.shape[parseIndex(dim, this.ndim, "a dimension")];
  }

  numel(): number {
    return this.#view.spec.size;
  }

  stride(): number[] {
    return [...this.#view.layout.strides];
  }

  isContiguous(): boolean {
    return this.#view.contiguous;
  }

  /** A copy of the elements as of this call, in row-major order. bool comes as bytes, and a 16-bit float as its bits. */
  async data<D extends DType = DType>(): Promise<TypedArray<D>> {
    return download(this.#view) as Promise<TypedArray<D>>;
  }

  dataSync<D extends DType = DType>(): TypedArray<D> {
    return downloadSync(this.#view) as TypedArray<D>;
  }

  /** The only element. An int64 comes as a bigint only if a number could not hold it. */
  item<T extends ScalarValue = number>(): T {
    if (this.#view.live().spec.size === 1) return elementsOf(this.#view)[0] as T;
    throw shapeMismatch(
      `item: expected one element, but got the shape ${formatShape(this.shape)}`,
      "Use `tolist` or `data`.",
    );
  }

  /** Nested lists of what `item` would give. */
  tolist<T extends Nested<ScalarValue> = Nested<ScalarValue>>(): T {
    const items = sum(this.shape.map((_, axis) => product(this.shape.slice(0, axis + 1))));
    if (items <= LONGEST_LIST) return nest(elementsOf(this.#view), this.shape) as T;
    const message = `tolist: expected at most ${LONGEST_LIST} items, but got the shape ${formatShape(this.shape)}`;
    throw new ChipmuxError("INVALID_SIZE", message, "Use `data`.");
  }

  override toString(): string {
    return formatTensor(this.#view);
  }

  /** So that `x.sum() > 3` means what it says. */
  [Symbol.toPrimitive](hint: string): string | ScalarValue {
    return hint === "number" ? this.item() : this.toString();
  }

  toJSON(): Nested<ScalarValue> {
    return this.tolist();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }

  /** Exempts it from every `scope`. */
  keep(): this {
    if (this.#view.storage instanceof TracedStorage) throw notTraceable("keep a tensor");
    leaveScopes(this);
    return this;
  }

  get disposed(): boolean {
    return this.#view.disposed;
  }

  /** The memory is freed with the last tensor that shares it. Harmless to call again. */
  dispose(): void {
    this.#view.dispose();
  }
}
