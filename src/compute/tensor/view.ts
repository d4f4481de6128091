import { type Spec, specOf } from "../array/shape.js";
import { disposedError } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer } from "../driver.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { contiguousLayout, isContiguous, type Layout, readStrided } from "../graph/strided.js";
import { Allocation } from "./allocation.js";

/** The elements that some tensors share: a buffer on the device, or under `jit` the node that will compute it. */
export class Storage {
  readonly context: Context;
  spec: Spec;
  node?: Node;
  /** It was made by the trace that is under way, so a write to it can be traced too. */
  isLocal = false;
  /** Counts the writes, after each of which a window on it is stale. */
  version = 0;
  /** Counts the changes to what one of its tensors is, after each of which a graph that captured it is stale. */
  reshapes = 0;
  freed = false;
  views = 0;
  #allocation?: Allocation;

  constructor(context: Context, spec: Spec, buffer?: DeviceBuffer) {
    this.context = context;
    this.spec = spec;
    this.#hold(buffer);
  }

  /** Absent if there are no elements. */
  get buffer(): DeviceBuffer | undefined {
    return this.#allocation?.buffer;
  }

  /** Takes the contents of `other`, which is left empty. */
  take(other: Storage): void {
    const [old, next] = [this.buffer, other.buffer];
    if (old && next && other.spec.key === this.spec.key) {
      this.context.device.tensors.supersede(old, next);
      this.#allocation?.giveUp();
    }
    this.#allocation?.dispose();
    ({ spec: this.spec, node: this.node } = other);
    this.#hold(other.#allocation?.giveUp());
    this.version++;
  }

  /** Overwrites the elements from `offset` on. */
  write(offset: number, source: DeviceBuffer): void {
    const allocation = this.#allocation as Allocation;
    allocation.buffer = this.context.device.tensors.write(allocation.buffer as DeviceBuffer, offset, source);
    this.version++;
  }

  free(): void {
    this.freed = true;
    this.#allocation?.dispose();
  }

  #hold(buffer: DeviceBuffer | undefined): void {
    this.#allocation = buffer && new Allocation(this.context, this, this.spec, buffer);
  }
}

/** What a Tensor is inside: a layout over a storage. The storage lasts until its last view is disposed of. */
export class View implements Disposable {
  readonly storage: Storage;
  readonly spec: Spec;
  readonly contiguous: boolean;
  #layout?: Layout;
  #window?: { allocation: Allocation; version: number };
  #disposed = false;

  /** Without a layout, it is the whole storage. */
  constructor(storage: Storage, layout?: Layout) {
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
    return this.#disposed || this.storage.freed || this.storage.context.closed;
  }

  live(): this {
    if (this.disposed) throw disposedError("Tensor");
    return this;
  }

  /** Another view of the same storage. */
  with(layout: Layout = this.layout): View {
    return new View(this.live().storage, layout);
  }

  // A kernel gets a contiguous view as a buffer of its own, so that every row of a matrix shares one kernel. It gets any
  // other view as the whole storage, and picks the elements itself. The next three members must agree on that.

  /** Equal for views that one kernel can serve. */
  get key(): string {
    if (this.contiguous) return this.spec.key;
    return `${this.spec.key} at ${this.layout.offset} by ${this.layout.strides} in ${this.storage.spec.key}`;
  }

  /** A kernel's input, and this view's value in terms of it. */
  asInput(): [input: Node, value: Node] {
    const { dtype, shape } = this.contiguous ? this.spec : this.storage.spec;
    const input = g.input(dtype, shape);
    return [input, this.contiguous ? input : readStrided(input, this.layout)];
  }

  /** What to feed that input. The view must have elements. */
  buffer(): DeviceBuffer {
    const { storage, spec } = this;
    const whole = storage.buffer as DeviceBuffer;
    if (spec === storage.spec || !this.contiguous || spec.key === storage.spec.key) return whole;
    if (this.#window?.version !== storage.version) {
      this.#closeWindow();
      const buffer = storage.context.device.tensors.window(whole, this.layout.offset, spec);
      this.#window = { allocation: new Allocation(storage.context, this, spec, buffer), version: storage.version };
    }
    return this.#window.allocation.buffer as DeviceBuffer;
  }

  dispose(): void {
    if (this.#disposed) return;
    this.#disposed = true;
    this.#closeWindow();
    if (--this.storage.views === 0) this.storage.free();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  #closeWindow(): void {
    this.#window?.allocation.dispose();
    this.#window = undefined;
  }
}
