import { arrayTypeOf, type DType, type TypedArray } from "../array/dtype.js";
import { type Spec, specOf } from "../array/shape.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { readStrided } from "../graph/strided.js";
import type { DeviceStorage } from "./storage.js";
import type { View } from "./view.js";

/** Where a graph's input comes from on each run. `index` is that of an operand. */
export type Feed =
  | { from: "operand"; index: number }
  | { from: "storage"; storage: DeviceStorage }
  | { from: "scalar"; index: number; exact: boolean; spec: Spec; scratch: TypedArray }
  | { from: "start"; index: number; depth: number };

/** The spec of one of a view's starts. It is a vector, since that is how ONNX takes it. */
export const START = specOf("int64", [1]);

/** Makes the input nodes of a plan. */
export class Feeds {
  readonly byInput = new Map<Node, Feed>();

  operand(view: View, index: number): Node {
    const input = this.#input(view.contiguous ? view.spec : view.storage.spec, { from: "operand", index });
    if (view.contiguous) return input;
    const startAt = (depth: number) => this.#input(START, { from: "start", index, depth });
    return readStrided(input, view.layout, view.starts && startAt);
  }

  scalar(dtype: DType, exact: boolean, index: number): Node {
    const spec = specOf(dtype, []);
    return this.#input(spec, { from: "scalar", index, exact, spec, scratch: new (arrayTypeOf(dtype))(1) });
  }

  /** Whatever the storage holds at the time of the run. */
  storage(storage: DeviceStorage): Node {
    return this.#input(storage.spec, { from: "storage", storage });
  }

  #input({ dtype, shape }: Spec, feed: Feed): Node {
    const input = g.input(dtype, shape);
    this.byInput.set(input, feed);
    return input;
  }
}
