import { type Spec, specOf } from "../array/shape.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer } from "../driver.js";
import type { Node } from "../graph/node.js";
import { Allocation } from "./allocation.js";

/** The elements that some tensors share. */
export abstract class Storage {
  readonly context: Context;
  spec: Spec;
  /** Counts the times that one of its tensors got another shape or storage. Each makes a recording of it stale. */
  reshapes = 0;
  views = 0;
  #freed = false;

  constructor(context: Context, spec: Spec) {
    this.context = context;
    this.spec = spec;
  }

  get isLive(): boolean {
    return !this.#freed && !this.context.closed;
  }

  /** Takes the contents of another storage of the same class, which is left empty. */
  abstract take(other: this): void;

  free(): void {
    this.#freed = true;
  }
}

/** Elements that are on the device. */
export class DeviceStorage extends Storage {
  /** Counts the writes. Each makes the windows on this storage stale. */
  version = 0;
  /** How many asynchronous calls are reading it, and how many are changing it. */
  readers = 0;
  writers = 0;
  #allocation?: Allocation;

  constructor(context: Context, spec: Spec, buffer?: DeviceBuffer) {
    super(context, spec);
    this.#hold(buffer);
  }

  /** Absent if there are no elements. */
  get buffer(): DeviceBuffer | undefined {
    return this.#allocation?.buffer;
  }

  take(other: this): void {
    const [old, next] = [this.buffer, other.buffer];
    if (old && next && other.spec.key === this.spec.key) {
      this.context.device.tensors.supersede(old, next);
      this.#allocation?.giveUp();
    }
    this.#allocation?.dispose();
    this.spec = other.spec;
    this.#hold(other.#allocation?.giveUp());
    this.version++;
  }

  /** Overwrites the elements from `offset` on. */
  write(offset: number, source: DeviceBuffer): void {
    const allocation = this.#allocation as Allocation;
    allocation.buffer = this.context.device.tensors.write(allocation.buffer as DeviceBuffer, offset, source);
    this.version++;
  }

  override free(): void {
    super.free();
    this.#allocation?.dispose();
  }

  #hold(buffer: DeviceBuffer | undefined): void {
    this.#allocation = buffer && new Allocation(this.context, this, buffer);
  }
}

/** Elements that a graph is going to compute. */
export class TracedStorage extends Storage {
  node: Node;
  /** The trace that made it, which alone may give it another shape. Absent for an argument's stand-in. */
  readonly maker?: object;
  /** A derivative is being taken with respect to it, so it must stay as it is. */
  isVariable = false;
  wasRead = false;

  constructor(context: Context, node: Node, maker?: object) {
    super(context, specOf(node.dtype, node.shape));
    this.node = node;
    this.maker = maker;
  }

  take({ node, spec }: this): void {
    this.node = node;
    this.spec = spec;
  }
}
