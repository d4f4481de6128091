import { product } from "../../common/collections.js";
import { arrayTypeOf, type DType, type TypedArray } from "../array/dtype.js";
import { requireFit } from "../array/elements.js";
import type { ScalarValue } from "../array/scalar.js";
import { toElement } from "../array/scalar.js";
import { type Spec, specOf } from "../array/shape.js";
import { disposedError } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { DeviceBuffer, Kernel, Tensors } from "../driver.js";
import * as g from "../graph/build.js";
import { graphOf, type Node } from "../graph/node.js";
import { Storage, View } from "./view.js";

/** Where a graph's input comes from on each run. */
type Feed =
  | { from: "operand"; index: number }
  | { from: "scalar"; index: number; exact: boolean; spec: Spec; scratch: TypedArray }
  | { from: "storage"; storage: Storage };

/** Makes the input nodes of a plan. */
export class Feeds {
  readonly byInput = new Map<Node, Feed>();

  operand(view: View, index: number): Node {
    const [input, value] = view.asInput();
    this.byInput.set(input, { from: "operand", index });
    return value;
  }

  scalar(dtype: DType, exact: boolean, index: number): Node {
    const input = g.input(dtype, []);
    this.byInput.set(input, {
      from: "scalar",
      index,
      exact,
      spec: specOf(dtype, []),
      scratch: new (arrayTypeOf(dtype))(1),
    });
    return input;
  }

  /** Whatever the storage holds at the time of the run. */
  storage(storage: Storage): Node {
    const { spec } = storage;
    const input = g.input(spec.dtype, spec.shape);
    this.byInput.set(input, { from: "storage", storage });
    return input;
  }
}

/** A compiled graph, ready to run on operands like those that it was made for. */
export class Plan {
  readonly #tensors: Tensors;
  readonly #feeds: Feed[];
  readonly #results: Spec[];
  /** Absent if every result is empty. */
  readonly #kernel?: Kernel;

  constructor(device: Device, feeds: Feeds, results: Node[]) {
    const graph = graphOf(results.filter(({ shape }) => product(shape) > 0));
    this.#tensors = device.tensors;
    this.#feeds = graph.inputs.map((input) => feeds.byInput.get(input) as Feed);
    this.#results = results.map(({ dtype, shape }) => specOf(dtype, shape));
    this.#kernel = graph.outputs.length > 0 ? this.#tensors.compile(graph) : undefined;
  }

  run(context: Context, operands: readonly unknown[]): View[] {
    context.makeRoom();
    const inputs: DeviceBuffer[] = [];
    try {
      for (const feed of this.#feeds) inputs.push(this.#bufferOf(feed, operands));
      const buffers = this.#kernel?.run(inputs) ?? [];
      let next = 0;
      return this.#results.map(
        (spec) => new View(new Storage(context, spec, spec.size > 0 ? buffers[next++] : undefined)),
      );
    } finally {
      for (let index = 0; index < inputs.length; index++) {
        if (this.#feeds[index]?.from === "scalar") this.#tensors.free(inputs[index] as DeviceBuffer);
      }
    }
  }

  free(): void {
    this.#kernel?.free();
  }

  #bufferOf(feed: Feed, operands: readonly unknown[]): DeviceBuffer {
    if (feed.from === "operand") return (operands[feed.index] as View).buffer();
    if (feed.from === "storage") {
      if (feed.storage.freed || feed.storage.context.closed) throw disposedError("Tensor inside the jit function");
      return feed.storage.buffer as DeviceBuffer;
    }
    const value = operands[feed.index] as ScalarValue;
    if (feed.exact) requireFit(value, feed.spec.dtype);
    feed.scratch[0] = toElement(value, feed.spec.dtype);
    return this.#tensors.upload(feed.spec, feed.scratch);
  }
}
