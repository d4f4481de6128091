import { type DType, isFloat } from "../../array/dtype.js";
import { type ScalarValue, scalarArray, widened } from "../../array/scalar.js";
import { broadcastShapes, onlyAlong, type Shape, sameShape, specOf } from "../../array/shape.js";
import { isSwapOfLastAxes, wide } from "../../graph/axes.js";
import * as g from "../../graph/build.js";
import { parameterLike } from "../../graph/control.js";
import {
  castsFloatToNarrowInteger,
  convolveByMatmul,
  erf,
  expm1,
  integerFmod,
  isNaNValue,
  log1p,
  logSoftmax,
  maskedScatter,
  padByJoining,
  tan,
  windowBySlicing,
} from "../../graph/identities.js";
import {
  type BinaryFunction,
  type Graph,
  graphOf,
  type Node,
  type NodeOf,
  type Region,
  type UnaryFunction,
} from "../../graph/node.js";
import { type Computation, Translator } from "../../graph/translator.js";
import { BlockedLayout } from "./blocked.js";
import { maxPoolOf } from "./pooling.js";
import { matmulByTiles } from "./products.js";
import { argReduce, reduce } from "./reductions.js";
import { BITS_OF, capitalize, type Emitting, padsOf, type Wire, Writer } from "./writer.js";

const COMPARISONS = { eq: "Equal", lt: "Less", le: "LessOrEqual" };

/** Says each primitive in ONNX, and makes up for where ONNX Runtime's kernels fall short of its definition. */
export class Emitter extends Translator<Wire> implements Emitting {
  readonly writer = new Writer();
  readonly shapes = new Map<string, Shape>();
  readonly blocked?: BlockedLayout;

  constructor(graph: Graph, blockWidth: number | undefined) {
    super();
    if (blockWidth) this.blocked = new BlockedLayout(this, graph, blockWidth);
  }

  emitOver(given: readonly (readonly [Node, Wire])[], build: (standIns: Node[]) => Node): Wire {
    const inputs = given.map(([like]) => parameterLike(like));
    const wires = given.map(([, wire]) => wire);
    return this.emitRegion({ ...graphOf([build(inputs)]), inputs }, wires)[0] as Wire;
  }

  protected compute(node: Computation): Wire {
    const wire = this.blocked?.take(node) ?? this.writer.cast(this.#translate(node), node.dtype);
    this.shapes.set(wire.name, node.shape);
    return wire;
  }

  protected control(node: NodeOf<"branch" | "loop">, inputs: Wire[]): Wire[] {
    const w = this.writer;
    const dtypesOf = ({ outputs }: Region) => outputs.map(({ dtype }) => dtype);
    if (node.op === "branch") {
      const branch = (region: Region) => w.subgraph([], () => this.emitRegion(region, []));
      const branches = { then_branch: branch(node.ifTrue), else_branch: branch(node.ifFalse) };
      return w.nodeWithResults("If", inputs.slice(0, 1), branches, dtypesOf(node.ifTrue));
    }
    // ONNX's body gets the count of rounds and the condition first, and gives the next condition.
    const withCondition = (values: Wire[]) => [...this.emitRegion(node.condition, values), ...values];
    const dtypes = dtypesOf(node.body);
    const body = w.subgraph([specOf("int64", []), specOf("bool", []), ...node.body.inputs], (given) =>
      withCondition(this.emitRegion(node.body, given.slice(2))),
    );
    return w.nodeWithResults("Loop", [undefined, ...withCondition(inputs.slice(0, dtypes.length))], { body }, dtypes);
  }

  /** The result may be of a wider dtype than the node. */
  #translate(node: Computation): Wire {
    const w = this.writer;
    const inputs = node.inputs.map((input) => this.emit(input));
    const [x, y, z] = inputs as [Wire, Wire, Wire];
    switch (node.op) {
      case "input":
        return w.wire(node.dtype);
      case "constant":
        return this.#constant(node.value, node);
      case "literal":
        return w.weight({ dtype: node.dtype, shape: node.shape, data: node.data });
      case "iota":
        return w.node("Range", [this.#constant(0, node), w.integers(g.sizeOf(node)), this.#constant(1, node)]);
      case "cast":
        return castsFloatToNarrowInteger(node) ? w.cast(x, "int64") : x;
      case "bitcast":
        return w.reinterpret(x, node.dtype);
      case "reshape":
        return w.node("Reshape", [x, w.integers(node.shape)]);
      case "broadcast":
        return w.compute("Expand", [x], [w.integers(node.shape)]);
      case "transpose":
        return w.node("Transpose", [x], { perm: node.axes });
      case "slice": {
        const end = node.start + (node.shape[node.axis] as number) * node.step;
        return w.node("Slice", [x, ...[node.start, end, node.axis, node.step].map((value) => w.integers([value]))]);
      }
      case "sliceAt": {
        const start = w.cast(this.emit(g.reshape(node.inputs[1] as Node, [1])), "int64");
        const end = w.node("Add", [start, w.integers([node.shape[node.axis] as number])]);
        return w.node("Slice", [x, start, end, w.integers([node.axis])]);
      }
      case "updateAt": {
        const [target, values, start] = node.inputs as [Node, Node, Node];
        const indices = g.add(g.iota(values.shape[node.axis] as number), g.cast(g.reshape(start, []), "int64"));
        return this.emit(g.scatter(target, indices, values, { axis: node.axis }));
      }
      case "reverse": {
        const each = (value: number) => w.integers(node.axes.map(() => value));
        return w.node("Slice", [x, each(-1), each(Number.MIN_SAFE_INTEGER), w.integers(node.axes), each(-1)]);
      }
      case "pad":
        return this.emit(padByJoining(node.inputs[0] as Node, node.padding, node.inputs[1] as Node));
      case "window":
        return this.#window(node);
      case "convolve":
        return this.#convolve(node);
      case "argSort":
        return this.#argSort(node);
      case "matmul":
        return this.#matmul(node);
      case "concat":
        return w.node("Concat", inputs, { axis: node.axis });
      case "gather":
        return w.node("Gather", inputs, { axis: node.axis });
      case "scatter":
        return this.#scatter(node);
      case "compress":
        return w.compute("Compress", [x], [y]);
      case "maskedScatter":
        return this.emit(maskedScatter(...(node.inputs as [Node, Node, Node])));
      case "unary":
        return this.#unary(node.fn, node.inputs[0] as Node);
      case "binary":
        return this.#binary(node.fn, ...unexpanded(node));
      case "compare":
        return w.compute(COMPARISONS[node.fn], inputs, [], undefined, "bool");
      case "where":
        return this.#masked(node) ?? w.where(x, y, z);
      case "require":
        return x;
      case "clamp":
        return w.compute("Clip", inputs);
      case "reduce":
        return reduce(this, node, x);
      case "argReduce":
        return argReduce(this, node, x);
      case "cumsum":
        // PyTorch keeps the running total as a double.
        return w.compute("CumSum", [isFloat(x.dtype) ? w.cast(x, "float64") : x], [w.integers(node.axis)]);
      case "softmax":
        return w.compute("Softmax", [x], [], { axis: node.axis });
      case "logSoftmax":
        // Its float64 kernel turns a NaN into a number.
        if (x.dtype === "float64") return this.emit(logSoftmax(node.inputs[0] as Node, node.axis));
        return w.compute("LogSoftmax", [x], [], { axis: node.axis });
    }
  }

  #constant(value: ScalarValue, like: Node | Wire): Wire {
    const dtype = widened(like.dtype);
    return this.writer.weight({ dtype, shape: [], data: scalarArray(value, dtype) });
  }

  #unary(fn: UnaryFunction, x: Node): Wire {
    if (fn === "log1p" || fn === "expm1") return this.emit({ log1p, expm1 }[fn](x));
    if ((fn === "tan" || fn === "erf") && x.dtype === "float64") return this.emit({ tan, erf }[fn](x));
    // Mul and Clip are split over threads at a smaller size than Neg and Relu are.
    if (fn === "neg" && isFloat(x.dtype)) return this.emit(g.mul(x, -1));
    if (fn === "relu") return this.emit(isFloat(x.dtype) ? g.clamp(x, 0, Number.POSITIVE_INFINITY) : g.max(x, 0));
    return this.writer.compute(fn === "not" && x.dtype !== "bool" ? "BitwiseNot" : capitalize(fn), [this.emit(x)]);
  }

  #binary(fn: BinaryFunction, a: Node, b: Node): Wire {
    const w = this.writer;
    const operands = [this.emit(a), this.emit(b)];
    if (fn === "fmod") {
      return isFloat(a.dtype) ? w.compute("Mod", operands, [], { fmod: 1 }) : this.emit(integerFmod(a, b));
    }
    if (fn === "div" && (a.dtype === "int32" || a.dtype === "int64")) {
      // Dividing the most negative integer by -1 would end the process with SIGFPE.
      const negates = g.eq(b, -1);
      const quotient = w.node("Div", [this.emit(a), this.emit(g.where(negates, 1, b))]);
      return w.where(this.emit(negates), this.emit(g.unary("neg", a)), quotient);
    }
    if ((fn === "min" || fn === "max") && a.dtype === "int64") {
      // Its vector code gets int64 wrong from 2^31 on.
      return this.emit(g.where(fn === "min" ? g.lt(a, b) : g.lt(b, a), a, b));
    }
    const isBitwise = (fn === "and" || fn === "or" || fn === "xor") && a.dtype !== "bool";
    return w.compute((isBitwise ? "Bitwise" : "") + capitalize(fn), operands);
  }

  /** Masking, as most gradients do, by a product of the bits: `Where` makes three passes, on one thread. */
  #masked({ inputs, dtype }: Node): Wire | undefined {
    const [condition, ifTrue, ifFalse] = inputs as [Node, Node, Node];
    const isZero = (x: Node) => x.op === "constant" && Object.is(x.value, 0);
    if (dtype !== "float32" || !(isZero(ifTrue) || isZero(ifFalse))) return undefined;
    const [mask, kept] = isZero(ifFalse) ? [condition, ifTrue] : [g.not(condition), ifFalse];
    return this.emit(g.bitcast(g.mul(g.bitcast(kept, "int32"), g.cast(mask, "int32")), dtype));
  }

  #scatter({ axis, combine, inputs }: NodeOf<"scatter">): Wire {
    const w = this.writer;
    const [target, indices, values] = inputs as [Node, Node, Node];
    const along = g.reshape(indices, onlyAlong(values.shape, axis));
    const scattered = (into: Node, from: Node, reduction?: string) => {
      const [x, y] = [into, from].map((node) =>
        reduction ? w.widen("ScatterElements", this.emit(node)) : this.emit(node),
      ) as [Wire, Wire];
      return w.node("ScatterElements", [x, this.emit(g.broadcast(along, values.shape)), y], {
        axis,
        ...(reduction && { reduction }),
      });
    };
    if (!combine) return scattered(target, values);
    if (combine === "sum" || combine === "prod") return scattered(target, values, combine === "sum" ? "add" : "mul");
    if (target.dtype === "bool") return scattered(g.cast(target, "uint8"), g.cast(values, "uint8"), combine);
    const result = scattered(target, values, combine);
    if (!isFloat(target.dtype)) return result;
    // It loses a NaN, which is brought back as in a reduction.
    return w.node("Sub", [result, scattered(g.clamp(target, 0, 0), g.clamp(values, 0, 0), "add")]);
  }

  #window(node: NodeOf<"window">): Wire {
    const pooling = maxPoolOf(node);
    if (!pooling) return this.emit(windowBySlicing(node));
    const x = this.emit(pooling.source);
    return this.writer.ifFinite(
      x,
      () => this.writer.node("MaxPool", [x], pooling.attributes),
      () => this.emitOver([[pooling.source, x]], pooling.exactly),
    );
  }

  #convolve(node: NodeOf<"convolve">): Wire {
    const { strides, dilations, padding, groups, dtype } = node;
    const [x, filters] = node.inputs as [Node, Node];
    if (widened(dtype) !== "float32") return this.emit(convolveByMatmul(node));
    const spaced = g.pad(x, [[0, 0], [0, 0], ...padding.map(([, , between]) => [0, 0, between] as const)]);
    return this.writer.compute("Conv", [this.emit(spaced), this.emit(filters)], [], {
      strides,
      dilations,
      pads: padsOf(padding),
      group: groups,
    });
  }

  #argSort({ axis, descending, shape, inputs }: NodeOf<"argSort">): Wire {
    const w = this.writer;
    const [source] = inputs as [Node];
    const keys = isFloat(source.dtype) ? this.#orderedBits(wide(source)) : w.widen("TopK", this.emit(source));
    const operands = [keys, w.integers([shape[axis] as number])];
    return w.nodeWithResults("TopK", operands, { axis, largest: Number(descending) }, [keys.dtype, "int64"])[1] as Wire;
  }

  /** Integers in the order of the floats, with NaN at the top, since TopK has no place for it. */
  #orderedBits(x: Node): Wire {
    const w = this.writer;
    const size = g.where(isNaNValue(x), Number.NaN, g.unary("abs", x));
    const bits = w.reinterpret(this.emit(size), BITS_OF[x.dtype] as DType);
    return w.where(this.emit(g.lt(x, 0)), w.node("Neg", [bits]), bits);
  }

  #matmul(node: Node): Wire {
    const { inputs, dtype } = node;
    const tiled = matmulByTiles(node);
    if (tiled) return this.emit(tiled);
    const [transA, transB] = inputs.map((input) => Number(isFloat(dtype) && isSwapOfLastAxes(input))) as [
      number,
      number,
    ];
    const operands = inputs.map((input, side) => this.emit([transA, transB][side] ? (input.inputs[0] as Node) : input));
    if (!transA && !transB) return this.writer.compute("MatMul", operands);
    return this.writer.compute("ms:FusedMatMul", operands, [], { transA, transB });
  }
}

/** The operands of a kernel that broadcasts by itself. */
function unexpanded({ inputs, shape }: Node): [Node, Node] {
  const bare = inputs.map((input) => (input.op === "broadcast" ? (input.inputs[0] as Node) : input));
  return (sameShape(broadcastShapes(...bare.map((each) => each.shape)), shape) ? bare : inputs) as [Node, Node];
}
