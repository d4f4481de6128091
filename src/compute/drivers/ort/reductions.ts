import { product } from "../../../common/collections.js";
import { byteLengthOf, isFloat } from "../../array/dtype.js";
import { widened } from "../../array/scalar.js";
import * as g from "../../graph/build.js";
import { LONGEST_RUN, reduceByHalves, sumInStages } from "../../graph/identities.js";
import type { Node, NodeOf } from "../../graph/node.js";
import { sumByMatmul } from "./products.js";
import { capitalize, type Emitting, type Wire } from "./writer.js";

/** From this size on, a pass over the elements costs more than an `If`. */
const WORTH_A_BRANCH = 2 ** 18;

export function reduce(emitter: Emitting, node: NodeOf<"reduce">, x: Wire): Wire {
  const { fn, axes, keepDims, inputs, shape } = node;
  const w = emitter.writer;
  const [source] = inputs as [Node];
  // The runtime's int64 reductions go through doubles, or through vector code that is wrong from 2^31 on.
  if (x.dtype === "int64" && !(fn === "sum" && sumFitsDouble(source))) {
    return emitter.emit(g.reshape(reduceByHalves(fn, source, axes), shape));
  }
  if (fn === "sum" && widened(x.dtype) === "float32" && g.sizeOf(source) > LONGEST_RUN * product(shape)) {
    return emitter.emit(g.reshape(sumInStages(source, axes), shape));
  }
  const asProduct = fn === "sum" && sumByMatmul(node);
  if (asProduct) return emitter.emit(asProduct);
  const over = w.integers(axes);
  const attributes = { keepdims: Number(keepDims) };
  const result = w.compute(`Reduce${capitalize(fn)}`, [x], [over], attributes);
  if (!isFloat(x.dtype) || fn === "sum" || fn === "prod") return result;
  // ReduceMin and ReduceMax lose a NaN. Clamping to 0 leaves nothing else, and subtracting brings it back.
  const withNaN = () => {
    const nans = emitter.emitOver([[source, x]], ([each]) => g.clamp(each as Node, 0, 0));
    return w.node("Sub", [result, w.compute("ReduceSum", [nans], [over], attributes)]);
  };
  const sums = sumByMatmul({ ...node, fn: "sum" });
  return sums && g.sizeOf(source) >= WORTH_A_BRANCH ? w.ifFinite(emitter.emit(sums), () => result, withNaN) : withNaN();
}

export function argReduce({ writer: w }: Emitting, { fn, axis, keepDims }: NodeOf<"argReduce">, x: Wire): Wire {
  const attributes = { axis, keepdims: Number(keepDims) };
  const index = w.compute(`Arg${capitalize(fn)}`, [x], [], attributes, "int64");
  if (!isFloat(x.dtype)) return index;
  const nans = w.cast(w.compute("IsNaN", [x], [], undefined, "bool"), "uint8");
  const anyNaN = w.node("ReduceMax", [nans, w.integers([axis])], { keepdims: attributes.keepdims });
  return w.where(w.cast(anyNaN, "bool"), w.node("ArgMax", [nans], attributes, "int64"), index);
}

function sumFitsDouble(node: Node): boolean {
  const { dtype } = node.op === "cast" ? (node.inputs[0] as Node) : node;
  return !isFloat(dtype) && g.sizeOf(node) * 256 ** byteLengthOf(dtype, 1) < Number.MAX_SAFE_INTEGER;
}
