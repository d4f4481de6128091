import { isFloat } from "../../../array/dtype.js";
import { isHalf } from "../../../array/halves.js";
import { widened } from "../../../array/scalar.js";
import * as g from "../../../graph/build.js";
import { regionOf } from "../../../graph/control.js";
import * as identities from "../../../graph/identities.js";
import type { BinaryFunction, Graph, Node, NodeOf, Region, UnaryFunction } from "../../../graph/node.js";
import { mayDivideByZero } from "../../../graph/requirements.js";
import { type Computation, Translator } from "../../../graph/translator.js";
import type { ShardingTexts, Value } from "./mlir.js";
import { lists, Operations } from "./operations.js";
import {
  comesBefore,
  computedOnce,
  halvesOf,
  reduceInLanes,
  reducesLongRows,
  temptsTheSimplifier,
} from "./workarounds.js";

/** Where StableHLO's name differs from ours. */
const NAMES: Partial<Record<UnaryFunction | BinaryFunction, string>> = {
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
};

export function emitStableHlo(graph: Graph, options?: { isForCpu?: boolean }): string {
  return emitAnnotatable(graph, options)();
}

/** Gives the text of a program, with the shardings of a partitioned one. */
export type Annotate = (shardings?: ShardingTexts) => string;

export function emitAnnotatable(graph: Graph, { isForCpu = false } = {}): Annotate {
  const emitter = new Emitter(isForCpu);
  const results = emitter.emitGraph(graph);
  const heirs = Array.from(
    graph.state ?? graph.heirs ?? [],
    ([input, position]) => [emitter.emit(input), position] as const,
  );
  const { writer } = emitter;
  return (shardings) => writer.finish(results, new Map(heirs), shardings);
}

/** Says each primitive in StableHLO, and makes up for where XLA falls short of its definition. */
class Emitter extends Translator<Value> {
  readonly writer = new Operations();
  readonly #isForCpu: boolean;
  #hiddenOne?: Value;

  constructor(isForCpu: boolean) {
    super();
    this.#isForCpu = isForCpu;
  }

  protected compute(node: Computation): Value {
    const plain = this.#translate(node);
    return temptsTheSimplifier(node) ? this.#hide(plain) : plain;
  }

  protected control(node: NodeOf<"branch" | "loop">, inputs: Value[]): Value[] {
    const [name, operandCount, first, second] =
      node.op === "branch"
        ? ["if", 1, node.ifTrue, node.ifFalse]
        : ["while", node.body.inputs.length, node.condition, node.body];
    const regions = [this.#region(first), this.#region(second)];
    return this.writer.opWithResults(name, inputs.slice(0, operandCount), second.outputs, { regions });
  }

  #region(region: Region): string {
    // A hidden 1 that is made within the region cannot be used outside it.
    const hiddenOne = this.#hiddenOne;
    const text = this.writer.region(region.inputs, (parameters) => this.emitRegion(region, parameters));
    this.#hiddenOne = hiddenOne;
    return text;
  }

  /** Multiplies by a 1 that the compiler cannot see. Unlike a barrier on the value itself, that still fuses. */
  #hide(value: Value): Value {
    const w = this.writer;
    this.#hiddenOne ??= w.op("optimization_barrier", [w.constant(1, "float32")], { dtype: "float32", shape: [] });
    return w.op("multiply", [value, w.broadcast(w.convert(this.#hiddenOne, value.dtype), value.shape)], value);
  }

  #translate(node: Computation): Value {
    const w = this.writer;
    const [source, second, third] = node.inputs as [Node, Node, Node];
    const inputs = node.inputs.map((input) => this.emit(input));
    const [x, y, z] = inputs as [Value, Value, Value];
    // StableHLO never broadcasts unasked.
    const alike = () => inputs.map((input) => w.broadcast(input, node.shape)) as [Value, Value];
    switch (node.op) {
      case "input":
        return w.parameter(node);
      case "constant":
        return w.constant(node.value, node.dtype);
      case "literal":
        // XLA would work out what follows from it while compiling, and can mix up the order of the elements as it does.
        return w.op("optimization_barrier", [w.literal(node.data, node)], node);
      case "iota":
        return w.iota(node, 0);
      case "cast":
        return w.convert(identities.castsFloatToNarrowInteger(node) ? w.convert(x, "int32") : x, node.dtype);
      case "bitcast":
        return w.op("bitcast_convert", inputs, node);
      case "reshape":
        return w.reshape(x, node.shape);
      case "broadcast":
        return w.broadcast(x, node.shape);
      case "transpose":
        return w.op("transpose", inputs, node, lists({ permutation: node.axes }));
      case "reverse":
        return w.op("reverse", inputs, node, lists({ dimensions: node.axes }));
      case "slice":
        return w.slice(x, node.axis, node.start, node.shape[node.axis] as number, node.step);
      case "sliceAt":
        return w.sliceAt(node, x, y);
      case "updateAt":
        return w.updateAt(node, x, y, z);
      case "concat":
        return w.op("concatenate", inputs, node, `dimension = ${node.axis} : i64`);
      case "pad":
        return w.pad(node, x, y);
      case "gather":
        return w.gather(node, x, y);
      case "scatter":
        return w.scatter(node, inputs);
      case "compress":
        return this.emit(identities.compress(source, second, g.sizeOf(node)));
      case "maskedScatter":
        return this.emit(identities.maskedScatter(source, second, third));
      case "require":
        return x;
      case "unary":
        return this.#unary(node, source);
      case "binary":
        if (node.fn === "div" && isFloat(node.dtype)) return this.#divide(...alike());
        if (mayDivideByZero(node)) {
          // The fault code reports it. The compiler itself would end the process over a 0 that it can see.
          const divisor = this.emit(g.broadcast(g.where(g.eq(second, 0), 1, second), node.shape));
          return w.op(NAMES[node.fn] as string, [w.broadcast(x, node.shape), divisor], node);
        }
        return w.op(NAMES[node.fn] ?? node.fn, alike(), node);
      case "compare":
        return w.compare(node.fn, ...alike());
      case "where":
        return w.op("select", alike(), node);
      case "clamp":
        return this.emit(g.min(g.max(source, second), third));
      case "reduce":
        return this.#isForCpu && reducesLongRows(node) ? this.emit(reduceInLanes(node)) : w.reduce(node, x);
      case "window":
        return w.window(node, x);
      case "argReduce":
        return this.emit(g.reshape(identities.argReduce(node.fn, source, node.axis), node.shape));
      case "argSort":
        return this.#argSort(node, source);
      case "cumsum":
        return w.convert(w.cumsum(w.convert(x, widened(x.dtype)), node.axis), node.dtype);
      case "softmax":
        return this.emit(g.cast(identities.softmax(g.cast(source, widened(x.dtype)), node.axis), node.dtype));
      case "logSoftmax":
        return this.emit(g.cast(identities.logSoftmax(g.cast(source, widened(x.dtype)), node.axis), node.dtype));
      case "matmul":
        return this.#matmul(node, source, second);
      case "convolve":
        return isFloat(node.dtype) ? w.convolve(node, x, y) : this.emit(identities.convolveByMatmul(node));
    }
  }

  #matmul(node: Node, a: Node, b: Node): Value {
    // A TPU has no 64-bit integer dot product. XLA fuses this form, so that the products are never stored.
    if (node.dtype.endsWith("int64")) return this.emit(identities.matmulBySumming(a, b));
    const isHalfRow = isHalf(a.dtype) && g.sizeOf(a) === a.shape.at(-1);
    return this.writer.matmul(node, this.emit(this.#isForCpu && isHalfRow ? computedOnce(a) : a), this.emit(b));
  }

  #unary(node: NodeOf<"unary">, source: Node): Value {
    const { fn, dtype, shape } = node;
    if (fn === "relu") return this.emit(g.max(source, 0));
    if (fn === "reciprocal") return this.emit(g.div(1, source));
    if (fn === "atan") return this.writer.op("atan2", [this.emit(source), this.emit(g.filled(1, dtype, shape))], node);
    if (fn === "abs" && dtype.startsWith("uint")) return this.emit(source);
    const result = this.writer.op(NAMES[fn] ?? fn, [this.emit(source)], node);
    if (fn !== "erf") return result;
    // XLA's approximation levels off just short of 1, an error that gelu would multiply by x.
    const isFar = g.lt(identities.SATURATION, g.unary("abs", source));
    const limit = g.broadcast(g.where(g.lt(source, 0), g.constant(-1, dtype), 1), shape);
    return this.writer.op("select", [this.emit(isFar), this.emit(limit), result], node);
  }

  /**
   * XLA multiplies by the reciprocal of a divisor that repeats, so that 41 / 41 falls short of 1. The select hides that
   * it repeats.
   */
  #divide(dividend: Value, divisor: Value): Value {
    const w = this.writer;
    const isNumber = w.compare("eq", dividend, dividend);
    return w.op("divide", [dividend, w.op("select", [isNumber, divisor, dividend], dividend)], dividend);
  }

  /** A TPU sorts no 64-bit integers, so those go as two halves, and the positions as int32. */
  #argSort({ axis, descending, shape, dtype }: NodeOf<"argSort">, source: Node): Value {
    const w = this.writer;
    const keys = source.dtype.endsWith("int64") ? halvesOf(source) : [source];
    const operands = [...keys.map((key) => this.emit(key)), w.iota({ dtype: "int32", shape: source.shape }, axis)];
    const pairs = operands.flatMap(({ dtype }) => [g.constant(0, dtype), g.constant(0, dtype)]);
    const order = regionOf(pairs, (elements) => {
      const side = (which: number) => keys.map((_, key) => elements[2 * key + which] as Node);
      return [descending ? comesBefore(side(1), side(0)) : comesBefore(side(0), side(1))];
    });
    const extras = { attributes: `dimension = ${axis} : i64, is_stable = true`, regions: [this.#region(order)] };
    const positions = w.opWithResults("sort", operands, operands, extras).at(-1) as Value;
    return w.convert(w.slice(positions, axis, 0, shape[axis] as number), dtype);
  }
}
