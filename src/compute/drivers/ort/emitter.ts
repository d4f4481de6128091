import { isFloat } from "../../array/dtype.js";
import { type ScalarValue, scalarArray, widened } from "../../array/scalar.js";
import { type Shape, specOf } from "../../array/shape.js";
import * as g from "../../graph/build.js";
import { parameterLike } from "../../graph/control.js";
import { castsFloatToNarrowInteger, logSoftmax, maskedScatter, padByJoining } from "../../graph/identities.js";
import { type Graph, graphOf, type Node, type NodeOf, type Region } from "../../graph/node.js";
import { type Computation, Translator } from "../../graph/translator.js";
import { BlockedLayout } from "./blocked.js";
import { binary, masked, unary, unexpanded } from "./elementwise.js";
import { argSort, scatter } from "./indices.js";
import { window } from "./pooling.js";
import { convolve, matmul } from "./products.js";
import { argReduce, reduce } from "./reductions.js";
import { type Emitting, type Wire, Writer } from "./writer.js";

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
        return window(this, node);
      case "convolve":
        return convolve(this, node);
      case "argSort":
        return argSort(this, node);
      case "matmul":
        return matmul(this, node);
      case "concat":
        return w.node("Concat", inputs, { axis: node.axis });
      case "gather":
        return w.node("Gather", inputs, { axis: node.axis });
      case "scatter":
        return scatter(this, node);
      case "compress":
        return w.compute("Compress", [x], [y]);
      case "maskedScatter":
        return this.emit(maskedScatter(...(node.inputs as [Node, Node, Node])));
      case "unary":
        return unary(this, node.fn, node.inputs[0] as Node);
      case "binary":
        return binary(this, node.fn, ...unexpanded(node));
      case "compare":
        return w.compute(COMPARISONS[node.fn], inputs, [], undefined, "bool");
      case "where":
        return masked(this, node) ?? w.where(x, y, z);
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
        // The float64 kernel turns a NaN into a number.
        if (x.dtype === "float64") return this.emit(logSoftmax(node.inputs[0] as Node, node.axis));
        return w.compute("LogSoftmax", [x], [], { axis: node.axis });
    }
  }

  #constant(value: ScalarValue, like: Node | Wire): Wire {
    const dtype = widened(like.dtype);
    return this.writer.weight({ dtype, shape: [], data: scalarArray(value, dtype) });
  }
}
