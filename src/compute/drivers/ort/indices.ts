import { type DType, isFloat } from "../../array/dtype.js";
import { onlyAlong } from "../../array/shape.js";
import { wide } from "../../graph/axes.js";
import * as g from "../../graph/build.js";
import { isNaNValue } from "../../graph/identities.js";
import type { Node, NodeOf } from "../../graph/node.js";
import { BITS_OF, type Emitting, type Wire } from "./writer.js";

// The primitives that write by indices, or that give them.

export function scatter(emitter: Emitting, { axis, combine, inputs }: NodeOf<"scatter">): Wire {
  const w = emitter.writer;
  const [target, indices, values] = inputs as [Node, Node, Node];
  const along = g.reshape(indices, onlyAlong(values.shape, axis));
  const scattered = (into: Node, from: Node, reduction?: string) => {
    const [x, y] = [into, from].map((node) =>
      reduction ? w.widen("ScatterElements", emitter.emit(node)) : emitter.emit(node),
    ) as [Wire, Wire];
    return w.node("ScatterElements", [x, emitter.emit(g.broadcast(along, values.shape)), y], {
      axis,
      ...(reduction && { reduction }),
    });
  };
  if (!combine) return scattered(target, values);
  if (combine === "sum" || combine === "prod") return scattered(target, values, combine === "sum" ? "add" : "mul");
  if (target.dtype === "bool") return scattered(g.cast(target, "uint8"), g.cast(values, "uint8"), combine);
  const result = scattered(target, values, combine);
  if (!isFloat(target.dtype)) return result;
  // The kernel loses a NaN. Clamping to 0 leaves nothing else, and subtracting brings it back.
  return w.node("Sub", [result, scattered(g.clamp(target, 0, 0), g.clamp(values, 0, 0), "add")]);
}

export function argSort(emitter: Emitting, { axis, descending, shape, inputs }: NodeOf<"argSort">): Wire {
  const w = emitter.writer;
  const [source] = inputs as [Node];
  const keys = isFloat(source.dtype) ? orderedBits(emitter, wide(source)) : w.widen("TopK", emitter.emit(source));
  const operands = [keys, w.integers([shape[axis] as number])];
  return w.nodeWithResults("TopK", operands, { axis, largest: Number(descending) }, [keys.dtype, "int64"])[1] as Wire;
}

/** Integers in the order of the floats, with NaN at the top, since TopK has no place for it. */
function orderedBits(emitter: Emitting, x: Node): Wire {
  const w = emitter.writer;
  const size = g.where(isNaNValue(x), Number.NaN, g.unary("abs", x));
  const bits = w.reinterpret(emitter.emit(size), BITS_OF[x.dtype] as DType);
  return w.where(emitter.emit(g.lt(x, 0)), w.node("Neg", [bits]), bits);
}
