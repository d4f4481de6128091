import { range } from "../../../common/collections.js";
import { byteLengthOf, bytesOf, type DType, isFloat } from "../../array/dtype.js";
import type { ScalarValue } from "../../array/scalar.js";
import { scalarArray, widened } from "../../array/scalar.js";
import { type Shape, sameShape } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import * as identities from "../../graph/identities.js";
import type { BinaryFunction, Comparison, Graph, Node, NodeOf, Reduction, UnaryFunction } from "../../graph/node.js";
import { FunctionWriter, integers, tensorType, type Value } from "./mlir.js";

/** Where StableHLO's name differs from ours. */
const NAMES: Partial<Record<UnaryFunction | BinaryFunction | Reduction, string>> = {
  neg: "negate",
  round: "round_nearest_even",
  exp: "exponential",
  expm1: "exponential_minus_one",
  log1p: "log_plus_one",
  sin: "sine",
  cos: "cosine",
  erf: "chlo.erf",
  sub: "subtract",
  mul: "multiply",
  div: "divide",
  fmod: "remainder",
  pow: "power",
  min: "minimum",
  max: "maximum",
  sum: "add",
  prod: "multiply",
};

/** XLA would merge each of these with the next operation, as if floats were real numbers: log(exp(1000)) would be 1000. */
const MERGED_BY_ALGEBRA: readonly string[] = ["exp", "sqrt", "pow", "div"];

export function emitStableHlo({ inputs, nodes, outputs }: Graph): string {
  const emitter = new Emitter();
  // In order, so that the recursion stays shallow.
  for (const node of [...inputs, ...nodes]) emitter.emit(node);
  return emitter.writer.finish(outputs.map((node) => emitter.emit(node)));
}

class Emitter {
  readonly writer = new FunctionWriter();
  readonly #values = new Map<Node, Value>();
  #hiddenOne?: Value;

  emit(node: Node): Value {
    const known = this.#values.get(node);
    if (known) return known;
    const plain = this.#translate(node);
    const value = temptsTheSimplifier(node) ? this.#hide(plain) : plain;
    this.#values.set(node, value);
    return value;
  }

  /** Multiplies by a 1 that the compiler cannot see. Unlike a barrier on the value itself, that still fuses. */
  #hide(value: Value): Value {
    const w = this.writer;
    this.#hiddenOne ??= w.op("optimization_barrier", [this.#constant(1, "float32")], { dtype: "float32", shape: [] });
    return w.op("multiply", [value, this.#broadcast(this.#convert(this.#hiddenOne, value.dtype), value.shape)], value);
  }

  #translate(node: Node): Value {
    const w = this.writer;
    const [source, second] = node.inputs as [Node, Node];
    const inputs = node.inputs.map((input) => this.emit(input));
    const [x] = inputs as [Value];
    // StableHLO never broadcasts unasked.
    const alike = () => inputs.map((input) => this.#broadcast(input, node.shape));
    switch (node.op) {
      case "input":
        return w.parameter(node);
      case "constant":
        return this.#constant(node.value, node.dtype);
      case "iota":
        return w.op("iota", [], node, "iota_dimension = 0 : i64");
      case "cast":
        // A float outside a narrow integer's range would saturate, where PyTorch wraps.
        return this.#convert(
          isFloat(x.dtype) && /int(8|16)/.test(node.dtype) ? this.#convert(x, "int32") : x,
          node.dtype,
        );
      case "reshape":
        return w.reshape(x, node.shape);
      case "broadcast":
        return this.#broadcast(x, node.shape);
      case "transpose":
        return w.op("transpose", inputs, node, `permutation = ${integers(node.axes)}`);
      case "slice":
        return this.#slice(node, x);
      case "concat":
        return w.op("concatenate", inputs, node, `dimension = ${node.axis} : i64`);
      case "gather": {
        const numbers = `collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = ${node.shape.length}`;
        return w.op(
          "gather",
          inputs,
          node,
          `dimension_numbers = #stablehlo.gather<${numbers}>, slice_sizes = ${integers([1])}`,
        );
      }
      case "scatter": {
        const numbers = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1";
        return w.op("scatter", inputs, node, `scatter_dimension_numbers = #stablehlo.scatter<${numbers}>`, "second");
      }
      case "compress":
        return this.emit(identities.compress(source, second, g.sizeOf(node)));
      case "maskedScatter":
        return this.emit(identities.maskedScatter(source, second, node.inputs[2] as Node));
      case "require":
        return x;
      case "unary":
        return this.#unary(node, source);
      case "binary":
        if (node.fn === "div" && isFloat(node.dtype)) return this.#divide(...(alike() as [Value, Value]));
        return w.op(NAMES[node.fn] ?? node.fn, alike(), node);
      case "compare":
        return w.op("compare", alike(), node, comparing(node.fn, x.dtype));
      case "where":
        return w.op("select", alike(), node);
      case "clamp":
        return this.emit(g.binary("min", g.binary("max", source, second), node.inputs[2] as Node));
      case "reduce":
        return this.#reduce(node, x);
      case "argReduce":
        return this.emit(g.reshape(identities.argReduce(node.fn, source, node.axis), node.shape));
      case "cumsum":
        return this.#convert(this.#cumsum(this.#convert(x, widened(x.dtype)), node.axis), node.dtype);
      case "softmax":
        return this.emit(g.cast(identities.softmax(g.cast(source, widened(x.dtype)), node.axis), node.dtype));
      case "logSoftmax":
        return this.emit(g.cast(identities.logSoftmax(g.cast(source, widened(x.dtype)), node.axis), node.dtype));
      case "matmul":
        // A TPU has no 64-bit integer dot product. XLA fuses this form, so that the products are never stored.
        if (node.dtype === "int64") return this.emit(identities.matmulBySumming(source, second));
        return this.#matmul(node, ...(inputs as [Value, Value]));
    }
  }

  /** As its bytes, which is exact and serves for NaN and infinity too. */
  #constant(value: ScalarValue, dtype: DType): Value {
    const type = { dtype: widened(dtype), shape: [] };
    const bytes = Buffer.from(bytesOf(scalarArray(value, type.dtype)));
    const literal = dtype === "bool" ? String(bytes[0] === 1) : `"0x${bytes.toString("hex")}"`;
    return this.#convert(
      this.writer.op("constant", [], type, `value = dense<${literal}> : ${tensorType(type)}`),
      dtype,
    );
  }

  #unary(node: NodeOf<"unary">, source: Node): Value {
    const { fn, dtype, shape } = node;
    if (fn === "relu") return this.emit(g.binary("max", source, 0));
    if (fn === "reciprocal") return this.emit(g.div(1, source));
    if (fn === "abs" && dtype === "uint8") return this.emit(source);
    const result = this.writer.op(NAMES[fn] ?? fn, [this.emit(source)], node);
    if (fn !== "erf") return result;
    // XLA's approximation levels off just short of 1, an error that gelu would multiply by x.
    const isFar = g.lt(identities.SATURATION, g.unary("abs", source));
    const limit = g.broadcast(g.where(g.lt(source, 0), g.constant(-1, dtype), 1), shape);
    return this.writer.op("select", [this.emit(isFar), this.emit(limit), result], node);
  }

  /** XLA multiplies by the reciprocal of a divisor that repeats, so that 41 / 41 falls short of 1. This one seems not to. */
  #divide(dividend: Value, divisor: Value): Value {
    const w = this.writer;
    const isNumber = w.op(
      "compare",
      [dividend, dividend],
      { ...dividend, dtype: "bool" },
      comparing("eq", dividend.dtype),
    );
    return w.op("divide", [dividend, w.op("select", [isNumber, divisor, dividend], dividend)], dividend);
  }

  #convert(value: Value, dtype: DType): Value {
    return value.dtype === dtype ? value : this.writer.op("convert", [value], { dtype, shape: value.shape });
  }

  #broadcast(value: Value, shape: Shape): Value {
    if (sameShape(value.shape, shape)) return value;
    const axes = range(shape.length).slice(shape.length - value.shape.length);
    return this.writer.op(
      "broadcast_in_dim",
      [value],
      { dtype: value.dtype, shape },
      `broadcast_dimensions = ${integers(axes)}`,
    );
  }

  #slice(node: NodeOf<"slice">, x: Value): Value {
    const { axis, start, step, shape } = node;
    const list = (usual: readonly number[], value: number) => integers(usual.with(axis, value));
    const end = start + ((shape[axis] as number) - 1) * step + 1;
    const bounds = `start_indices = ${list(
      shape.map(() => 0),
      start,
    )}, limit_indices = ${list(shape, end)}`;
    return this.writer.op(
      "slice",
      [x],
      node,
      `${bounds}, strides = ${list(
        shape.map(() => 1),
        step,
      )}`,
    );
  }

  #reduce({ fn, axes, dtype, shape }: NodeOf<"reduce">, x: Value): Value {
    const operands = [x, this.#constant(identityOf(fn, dtype), dtype)];
    const result = { dtype, shape: g.reducedShape(x.shape, axes, false) };
    const combine = dtype === "bool" ? (fn === "min" ? "and" : "or") : NAMES[fn];
    return this.writer.reshape(
      this.writer.op("reduce", operands, result, `dimensions = ${integers(axes)}`, combine),
      shape,
    );
  }

  /** XLA turns a window of this form into a scan. */
  #cumsum(x: Value, axis: number): Value {
    const window = x.shape.map((size, each) => (each === axis ? size : 1));
    const padding = `dense<[${window.map((size) => `[${size - 1}, 0]`)}]> : tensor<${window.length}x2xi64>`;
    return this.writer.op(
      "reduce_window",
      [x, this.#constant(0, x.dtype)],
      x,
      `window_dimensions = ${integers(window)}, padding = ${padding}`,
      "add",
    );
  }

  #matmul(node: Node, a: Value, b: Value): Value {
    const batch = node.shape.slice(0, -2);
    // One matrix on the right serves the whole batch as it is.
    const batchAxes = b.shape.length === 2 ? [] : range(batch.length);
    const operands =
      batchAxes.length === 0
        ? [a, b]
        : [a, b].map((side) => this.#broadcast(side, [...batch, ...side.shape.slice(-2)]));
    const batching = `lhs_batching_dimensions = [${batchAxes}], rhs_batching_dimensions = [${batchAxes}]`;
    const contracting = `lhs_contracting_dimensions = [${batch.length + 1}], rhs_contracting_dimensions = [${batchAxes.length}]`;
    // A TPU or a GPU would otherwise round float32 operands to 16 bits or so.
    const precision = `#stablehlo<precision ${node.dtype === widened(node.dtype) ? "HIGHEST" : "DEFAULT"}>`;
    return this.writer.op(
      "dot_general",
      operands,
      node,
      `dot_dimension_numbers = #stablehlo.dot<${batching}, ${contracting}>, precision_config = [${precision}, ${precision}]`,
    );
  }
}

/** It also folds constants together across a rounding, and takes false times anything, infinity too, for 0. */
function temptsTheSimplifier(node: Node): boolean {
  if (!isFloat(node.dtype)) return false;
  if (node.op === "unary" || node.op === "binary") return MERGED_BY_ALGEBRA.includes(node.fn);
  return node.op === "constant" || (node.op === "cast" && node.inputs[0]?.dtype === "bool");
}

/** Without the type, constants would be compared as unsigned. */
function comparing(direction: Comparison, dtype: DType): string {
  const type = isFloat(dtype) ? "FLOAT" : dtype.startsWith("int") ? "SIGNED" : "UNSIGNED";
  return `comparison_direction = #stablehlo<comparison_direction ${direction.toUpperCase()}>, compare_type = #stablehlo<comparison_type ${type}>`;
}

/** The value that changes nothing in a reduction. */
function identityOf(fn: Reduction, dtype: DType): ScalarValue {
  if (fn === "sum" || fn === "prod") return fn === "sum" ? 0 : 1;
  if (isFloat(dtype)) return fn === "min" ? Number.POSITIVE_INFINITY : Number.NEGATIVE_INFINITY;
  if (dtype === "bool" || dtype === "uint8") return fn === "min" ? 255 : 0;
  const limit = 2n ** BigInt(8 * byteLengthOf(dtype, 1) - 1);
  return fn === "min" ? limit - 1n : -limit;
}
