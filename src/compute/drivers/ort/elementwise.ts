import { isFloat } from "../../array/dtype.js";
import { broadcastShapes, sameShape } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import { erf, expm1, integerFmod, log1p, tan } from "../../graph/identities.js";
import type { BinaryFunction, Node, UnaryFunction } from "../../graph/node.js";
import { capitalize, type Emitting, type Wire } from "./writer.js";

// The primitives that work on each element, where a kernel is missing, slow or wrong.

export function unary(emitter: Emitting, fn: UnaryFunction, x: Node): Wire {
  if (fn === "log1p" || fn === "expm1") return emitter.emit({ log1p, expm1 }[fn](x));
  if ((fn === "tan" || fn === "erf") && x.dtype === "float64") return emitter.emit({ tan, erf }[fn](x));
  // Mul and Clip are split over threads at a smaller size than Neg and Relu are.
  if (fn === "neg" && isFloat(x.dtype)) return emitter.emit(g.mul(x, -1));
  if (fn === "relu") return emitter.emit(isFloat(x.dtype) ? g.clamp(x, 0, Number.POSITIVE_INFINITY) : g.max(x, 0));
  return emitter.writer.compute(fn === "not" && x.dtype !== "bool" ? "BitwiseNot" : capitalize(fn), [emitter.emit(x)]);
}

export function binary(emitter: Emitting, fn: BinaryFunction, a: Node, b: Node): Wire {
  const w = emitter.writer;
  const operands = [emitter.emit(a), emitter.emit(b)];
  if (fn === "fmod") {
    return isFloat(a.dtype) ? w.compute("Mod", operands, [], { fmod: 1 }) : emitter.emit(integerFmod(a, b));
  }
  if (fn === "div" && (a.dtype === "int32" || a.dtype === "int64")) {
    // Dividing the most negative integer by -1 would end the process with SIGFPE.
    const negates = g.eq(b, -1);
    const quotient = w.node("Div", [emitter.emit(a), emitter.emit(g.where(negates, 1, b))]);
    return w.where(emitter.emit(negates), emitter.emit(g.unary("neg", a)), quotient);
  }
  if ((fn === "min" || fn === "max") && a.dtype === "int64") {
    // The runtime's vector code gets int64 wrong from 2^31 on.
    return emitter.emit(g.where(fn === "min" ? g.lt(a, b) : g.lt(b, a), a, b));
  }
  const isBitwise = (fn === "and" || fn === "or" || fn === "xor") && a.dtype !== "bool";
  return w.compute((isBitwise ? "Bitwise" : "") + capitalize(fn), operands);
}

/**
 * A `where` that chooses between a value and 0, as most gradients do, as a product of the bits. `Where` itself makes three
 * passes on one thread. Undefined for any other `where`.
 */
export function masked(emitter: Emitting, { inputs, dtype }: Node): Wire | undefined {
  const [condition, ifTrue, ifFalse] = inputs as [Node, Node, Node];
  const isZero = (x: Node) => x.op === "constant" && Object.is(x.value, 0);
  if (dtype !== "float32" || !(isZero(ifTrue) || isZero(ifFalse))) return undefined;
  const [mask, kept] = isZero(ifFalse) ? [condition, ifTrue] : [g.not(condition), ifFalse];
  return emitter.emit(g.bitcast(g.mul(g.bitcast(kept, "int32"), g.cast(mask, "int32")), dtype));
}

/** The operands of a kernel that broadcasts by itself. */
export function unexpanded({ inputs, shape }: Node): [Node, Node] {
  const bare = inputs.map((input) => (input.op === "broadcast" ? (input.inputs[0] as Node) : input));
  return (sameShape(broadcastShapes(...bare.map((each) => each.shape)), shape) ? bare : inputs) as [Node, Node];
}
