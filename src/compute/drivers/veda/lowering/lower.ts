import { product } from "../../../../common/collections.js";
import { bitsOf, isFloat } from "../../../array/dtype.js";
import { type ScalarValue, scalarArray } from "../../../array/scalar.js";
import type { Shape } from "../../../array/shape.js";
import { contiguousLayout, movingAxes, outermostFirst } from "../../../array/strides.js";
import * as g from "../../../graph/build.js";
import type { Graph, Node, NodeOf, Requirement } from "../../../graph/node.js";
import { faultCodeOf } from "../../../graph/requirements.js";
import { Translator } from "../../../graph/translator.js";
import { BINARY, BITWISE, REDUCE, UNARY } from "../abi.js";
import type { Action, Bits, Program } from "../protocol.js";
import { join, permute, readStrides } from "./movement.js";
import { rewrite } from "./rewrite.js";
import { codeOf, lacks, ProgramWriter, type Value } from "./writer.js";

const NULL = 0;
const INCLUSIVE = 1;

export function lowerGraph(graph: Graph): Program {
  const lowering = new Lowering(graph.inputs.length);
  return lowering.writer.finish(lowering.emitGraph(graph));
}

const codeIn = (codes: Record<string, number>, fn: string) => codes[fn.toUpperCase()] as number;

/**
 * Says each primitive that `rewrite` leaves as calls that veda-tensors is sure to take. Any other could kill the card's
 * process.
 */
class Lowering extends Translator<Value> {
  readonly writer: ProgramWriter;

  constructor(inputCount: number) {
    super();
    this.writer = new ProgramWriter(inputCount);
  }

  protected compute(node: Node): Value {
    const rewritten = rewrite(node);
    return rewritten ? this.emit(rewritten) : this.#translate(node);
  }

  protected control({ op }: Node): never {
    return lacks(`a ${op}`);
  }

  #translate(node: Node): Value {
    const w = this.writer;
    const { dtype, shape } = node;
    const size = g.sizeOf(node);
    const [source] = node.inputs as [Node];
    const inputs = () => node.inputs.map((input) => this.emit(input)) as [Value, Value, Value];
    switch (node.op) {
      case "input":
        return w.value(dtype, size);
      case "constant":
        return this.#fill(node.value, node);
      case "iota":
        return w.compute("arange_int", dtype, size, [codeOf(node), size, 0, 1]);
      case "cast":
        return w.compute("convert", dtype, size, [this.emit(source), size, codeOf(node), codeOf(source)]);
      case "reshape":
        return this.emit(source);
      case "broadcast":
        return source.op === "constant" ? this.#fill(source.value, node) : this.#broadcast(source, shape);
      case "transpose":
        return permute(w, this.emit(source), source.shape, node.axes);
      case "slice":
        return this.#slice(node, source);
      case "concat":
        return join(w, inputs(), product(shape.slice(0, node.axis)));
      case "gather":
        return this.#gather(node, source);
      case "compress":
        return w.compute("masked_select", dtype, size, [...inputs(), size, g.sizeOf(source), codeOf(node)]);
      case "maskedScatter": {
        const [target, mask, values] = inputs();
        const result = w.copy(target);
        w.step("masked_scatter", [result], [values, mask, size, codeOf(node)]);
        return result;
      }
      case "require":
        this.#requireNonZero(node.inputs[1] as Node, node.requirement);
        return this.emit(source);
      case "unary":
        return this.#elementwise("unary_t", node, codeIn(UNARY, node.fn), codeOf(node));
      case "binary":
        return this.#binary(node);
      case "compare":
        return this.#elementwise("binary", node, codeIn(BINARY, node.fn), codeOf(source));
      case "where":
        return this.#elementwise("where", node, codeOf(source), codeOf(node));
      case "reduce":
      case "argReduce":
        return this.#reduce(node, source);
      case "cumsum":
        return w.compute("prefix_sum", dtype, size, [
          NULL,
          ...inputs(),
          ...around(shape, node.axis),
          codeOf(node),
          INCLUSIVE,
        ]);
      default:
        return lacks(node.op === "matmul" ? "matmul, or for dot of integers" : node.op);
    }
  }

  #fill(value: ScalarValue, node: Node): Value {
    const element = scalarArray(value, node.dtype);
    return this.writer.compute("fill", node.dtype, g.sizeOf(node), [
      element.byteLength,
      bitsOf(element)[0] as Bits,
      g.sizeOf(node),
    ]);
  }

  #broadcast(x: Node, shape: Shape): Value {
    const { strides } = contiguousLayout(x.shape);
    const axes = shape.map((size, axis) => {
      const own = axis - shape.length;
      return { size, stride: x.shape.at(own) === size ? (strides.at(own) as number) : 0 };
    });
    return readStrides(this.writer, this.emit(x), 0, axes);
  }

  #slice({ shape, axis, start, step }: NodeOf<"slice">, x: Node): Value {
    const [outer, length, inner] = around(x.shape, axis);
    return readStrides(this.writer, this.emit(x), start * inner, [
      { size: outer, stride: length * inner },
      { size: shape[axis] as number, stride: step * inner },
      { size: inner, stride: 1 },
    ]);
  }

  /** The longest stride is read first, which keeps what lies between the rounds small. */
  #gather({ layout }: NodeOf<"gather">, x: Node): Value {
    if (!layout) return lacks("gather");
    const axes = movingAxes(layout);
    const nested = outermostFirst(axes);
    const read = readStrides(this.writer, this.emit(x), layout.offset, nested);
    return permute(
      this.writer,
      read,
      nested.map(({ size }) => size),
      axes.map((axis) => nested.indexOf(axis)),
    );
  }

  #binary(node: NodeOf<"binary">): Value {
    if (node.fn.toUpperCase() in BITWISE)
      return this.#elementwise("bitwise", node, codeIn(BITWISE, node.fn), codeOf(node));
    if (node.fn === "div" && !isFloat(node.dtype)) this.#requireNonZero(node.inputs[1] as Node, "nonZeroDivisor");
    return this.#elementwise("unary_tt", node, codeIn(UNARY, node.fn), codeOf(node));
  }

  #requireNonZero(node: Node, requirement: Requirement): void {
    const value = this.emit(node);
    this.writer.step("requireNonZero", [], [value, value.size, codeOf(value), faultCodeOf(requirement)]);
  }

  /** The library broadcasts by count alone: an operand has one element, or as many as the result. */
  #elementwise(action: Action, node: Node, ...codes: number[]): Value {
    const operands = node.inputs.map((input) => {
      const repeated = input.op === "broadcast" ? (input.inputs[0] as Node) : input;
      return g.sizeOf(repeated) === 1 ? this.emit(repeated) : this.#broadcast(input, node.shape);
    });
    const size = g.sizeOf(node);
    return this.writer.compute(action, node.dtype, size, [
      ...operands,
      size,
      ...operands.map((each) => each.size),
      ...codes,
    ]);
  }

  /** Over one axis. The kernel for an extreme always writes its index too. */
  #reduce(node: NodeOf<"reduce" | "argReduce">, source: Node): Value {
    const w = this.writer;
    const x = this.emit(source);
    const size = g.sizeOf(node);
    const codes = [codeIn(REDUCE, node.fn), codeOf(x)];
    const sizes = around(source.shape, node.op === "reduce" ? (node.axes[0] as number) : node.axis);
    // Only this kernel spreads a single row over the cores.
    if (node.fn === "sum" && size === 1) return w.compute("reduce", x.dtype, 1, [x, x.size, ...codes]);
    if (node.fn === "sum") return w.compute("reduce_dim", x.dtype, size, [NULL, x, ...sizes, ...codes]);
    const [extremes, indices] = [w.value(x.dtype, size), w.value("int64", size)];
    w.step("reduce_dim", [extremes, indices], [x, ...sizes, ...codes]);
    return node.op === "reduce" ? extremes : indices;
  }
}

/** The shape as three dimensions, of which `axis` is the middle one. */
function around(shape: Shape, axis: number): [number, number, number] {
  return [product(shape.slice(0, axis)), shape[axis] as number, product(shape.slice(axis + 1))];
}
