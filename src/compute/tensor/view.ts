import { type Spec, specOf } from "../array/shape.js";
import { contiguousLayout, isContiguous, type Layout } from "../array/strides.js";
import { DisposableBase, disposedError } from "../async/lifetime.js";
import type { DeviceBuffer } from "../driver.js";
import { startsOf } from "../graph/strided.js";
import { Allocation } from "./allocation.js";
import { requireNoWriter } from "./in-use.js";
import type { DeviceStorage, Storage } from "./storage.js";

/** What a Tensor is inside: a layout over a storage. The storage lasts until its last view is disposed of. */
export class View extends DisposableBase {
  readonly storage: Storage;
  readonly spec: Spec;
  readonly contiguous: boolean;
  #layout?: Layout;
  #window?: { allocation: Allocation; version: number };
  #starts?: { within: Spec; values: number[] };
  #disposed = false;

  /** Without a layout, it is the whole storage. */
  constructor(storage: Storage, layout?: Layout) {
    super();
    this.storage = storage;
    this.spec = layout ? specOf(storage.spec.dtype, layout.shape) : storage.spec;
    this.contiguous = !layout || isContiguous(layout);
    this.#layout = layout;
    storage.views++;
  }

  get layout(): Layout {
    this.#layout ??= contiguousLayout(this.spec.shape);
    return this.#layout;
  }

  get disposed(): boolean {
    return this.#disposed || !this.storage.isLive;
  }

  /** Whether it is its whole storage, in the storage's own shape. */
  get isWhole(): boolean {
    return this.spec === this.storage.spec || (this.contiguous && this.spec.key === this.storage.spec.key);
  }

  live(): this {
    if (this.disposed) throw disposedError("Tensor");
    return this;
  }

  /** Another view of the same storage. */
  with(layout: Layout = this.layout): View {
    return new View(this.live().storage, layout);
  }

  // A graph gets a contiguous view as a buffer of its own, so that every row of a matrix shares one graph. It gets any
  // other view as the whole storage and its starts, and picks the elements itself. `Feeds`, `key`, `starts` and `buffer` must agree.

  /** Equal for views that one graph can serve. */
  get key(): string {
    if (this.contiguous) return this.spec.key;
    const { starts, layout, storage } = this;
    const position = starts ? `from ${starts.length}` : `at ${layout.offset}`;
    return `${this.spec.key} ${position} by ${layout.strides} in ${storage.spec.key}`;
  }

  /** The offset, as inputs of the graph. Undefined if it is compiled in instead, as the usual offset of 0 always is. */
  get starts(): number[] | undefined {
    const { layout, storage } = this;
    if (layout.offset === 0 || !storage.context.device.tensors.slicesAtOperands) return undefined;
    if (this.#starts?.within !== storage.spec)
      this.#starts = { within: storage.spec, values: startsOf(layout, storage.spec.size) };
    return this.#starts.values;
  }

  /** What to feed the graph. The view must have elements, on the device. */
  buffer(): DeviceBuffer {
    const { spec } = this;
    const storage = this.storage as DeviceStorage;
    requireNoWriter(storage);
    const whole = storage.buffer as DeviceBuffer;
    if (this.isWhole || !this.contiguous) return whole;
    if (this.#window?.version !== storage.version) {
      this.#closeWindow();
      const buffer = storage.context.device.tensors.window(whole, this.layout.offset, spec);
      this.#window = { allocation: new Allocation(storage.context, this, buffer), version: storage.version };
    }
    return this.#window.allocation.buffer as DeviceBuffer;
  }

  dispose(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    this.#closeWindow();
    if (--this.storage.views === 0) this.storage.free();
  }

  #closeWindow(): void {
    this.#window?.allocation.dispose();
    this.#window = undefined;
  }
}
