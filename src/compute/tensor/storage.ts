import { type Spec, specOf } from "../array/shape.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer } from "../driver.js";
import type { Node } from "../graph/node.js";
import { Allocation } from "./allocation.js";

/** The elements that some tensors share. */
export abstract class Storage {
  readonly context: Context;
  spec: Spec;
  /** Counts the changes to what one of its tensors is, after each of which a graph that captured it is stale. */
  reshapes = 0;
  freed = false;
  views = 0;

  constructor(context: Context, spec: Spec) {
    this.context = context;
    this.spec = spec;
  }

  /** Takes the contents of another of its kind, which is left empty. */
  abstract take(other: this): void;

  free(): void {
    this.freed = true;
  }
}

/** Elements that are on the device. */
export class DeviceStorage extends Storage {
  /** Counts the writes, after each of which a window on it is stale. */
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
  /** The one trace that may give it another shape. An argument has none. */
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
