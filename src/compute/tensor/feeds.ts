import { arrayTypeOf, type DType, type TypedArray } from "../array/dtype.js";
import { type Spec, specOf } from "../array/shape.js";
import * as g from "../graph/build.js";
import type { Node } from "../graph/node.js";
import { readStrided } from "../graph/strided.js";
import type { DeviceStorage } from "./storage.js";
import type { View } from "./view.js";

/** One element, which is uploaded for each run. */
export interface Element {
  spec: Spec;
  scratch: TypedArray;
}

/** Where a graph's input comes from on each run. `index` is that of an operand. */
export type Feed =
  | { from: "operand"; index: number }
  | { from: "storage"; storage: DeviceStorage }
  | { from: "scalar"; index: number; exact: boolean; element: Element }
  | { from: "start"; index: number; depth: number; element: Element };

/** Makes the input nodes of a plan. */
export class Feeds {
  readonly byInput = new Map<Node, Feed>();

  operand(view: View, index: number): Node {
    const input = this.#input(view.contiguous ? view.spec : view.storage.spec, { from: "operand", index });
    if (view.contiguous) return input;
    const startAt = (depth: number) => {
      const element = elementOf("int64");
      return this.#input(element.spec, { from: "start", index, depth, element });
    };
    return readStrided(input, view.layout, view.starts && startAt);
  }

  scalar(dtype: DType, exact: boolean, index: number): Node {
    const element = elementOf(dtype);
    return this.#input(element.spec, { from: "scalar", index, exact, element });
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

function elementOf(dtype: DType): Element {
  return { spec: specOf(dtype, []), scratch: new (arrayTypeOf(dtype))(1) };
}
