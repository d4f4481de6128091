import { orUndefined } from "../../../common/errors.js";
import { sameShape } from "../../array/shape.js";
import { dim, moveAxis } from "../../graph/axes.js";
import * as g from "../../graph/build.js";
import { type Graph, graphOf, type Node, type NodeOf } from "../../graph/node.js";
import { type Attributes, encodeOnnx } from "../../onnx/encode.js";
import type { Ort } from "./api.js";
import { maxPoolOf, type Pooling } from "./pooling.js";
import type { Preparation } from "./prepared.js";
import { createPlainSession, runWithoutInputs } from "./session.js";
import { specOfValue } from "./values.js";
import { type Emitting, padsOf, type Wire } from "./writer.js";

// The runtime convolves twice as fast where the channels are innermost, in blocks as wide as a vector register. It puts
// a model into that layout itself, but only if the filters are constants. Ours are inputs, so that is done here.

/** The channels in a block. Undefined on a processor that has no such kernels. */
export function blockWidthOf(ort: Ort): number | undefined {
  const model = encodeOnnx({
    inputs: [],
    nodes: [{ op: "ReorderInput", domain: "com.microsoft.nchwc", inputs: ["x"], output: "y" }],
    weights: { x: { dtype: "float32", shape: [1, 4, 1, 1], data: new Float32Array(4) } },
    outputs: [{ name: "y" }],
  });
  const session = orUndefined(() => createPlainSession(ort, model));
  if (!session) return undefined;
  const padded = runWithoutInputs(ort, session, "y");
  const width = specOfValue(ort, padded).shape[1];
  ort.api.ReleaseValue(padded);
  ort.api.ReleaseSession(session);
  return width;
}

/** One call of the kernel, which does these steps in this order. */
interface Convolution {
  x: Wire;
  filters: Wire;
  attributes: Attributes;
  bias?: Wire;
  addend?: Wire;
  rectifies?: boolean;
}

/** Takes the 2-D convolutions of a graph, and whatever follows them that works in their layout. */
export class BlockedLayout {
  /** What the model takes after the graph's inputs. */
  readonly prepared: (Preparation<Graph> & { wire: Wire })[] = [];
  readonly #emitter: Emitting;
  readonly #graph: Graph;
  readonly #width: number;
  readonly #readerCounts = new Map<Node, number>();
  readonly #wires = new Map<Node, Wire>();
  readonly #convolutions = new Map<Node, Convolution>();

  constructor(emitter: Emitting, graph: Graph, width: number) {
    this.#emitter = emitter;
    this.#graph = graph;
    this.#width = width;
    for (const read of [...graph.nodes.flatMap(({ inputs }) => inputs), ...graph.outputs])
      this.#readerCounts.set(read, (this.#readerCounts.get(read) ?? 0) + 1);
  }

  /**
   * The node's value, converted to the usual layout. That conversion is dropped later if unread. Undefined if not
   * taken.
   */
  take(node: Node): Wire | undefined {
    // The nodes of a region are not counted.
    if (node.dtype !== "float32" || node.shape.length !== 4 || !this.#readerCounts.has(node)) return undefined;
    const convolution = this.#convolutionFor(node);
    if (convolution) this.#convolutions.set(node, convolution);
    const wire = convolution ? this.#call(convolution) : this.#followerOf(node);
    if (wire) this.#wires.set(node, wire);
    return wire && this.#unblocked(wire, node);
  }

  #convolutionFor(node: Node): Convolution | undefined {
    if (node.op === "convolve") return this.#convolve(node);
    const [a, b] = node.inputs as [Node, Node];
    if (node.op === "unary" && node.fn === "relu") {
      const open = this.#extensible(a);
      return open && { ...open, rectifies: true };
    }
    if (node.op !== "binary") return undefined;
    if (node.fn === "mul") return this.#scaled(a, b) ?? this.#scaled(b, a);
    return node.fn === "add" ? (this.#added(a, b) ?? this.#added(b, a)) : undefined;
  }

  #convolve({ inputs, groups, strides, dilations, padding }: NodeOf<"convolve">): Convolution | undefined {
    const [x, filters] = inputs as [Node, Node];
    const [channels, count] = [dim(x, 1), dim(filters, 0)];
    const isDepthwise = groups === channels && groups === count;
    const input = this.#graph.inputs.indexOf(filters);
    const fits = count % this.#width === 0 && (groups === 1 || isDepthwise) && padding.every(([, , gap]) => !gap);
    // An input with few channels, such as an image, is read in the usual layout.
    const readsBlocks = channels % this.#width === 0;
    if (input < 0 || !fits || (!readsBlocks && channels > this.#width)) return undefined;
    return {
      x: readsBlocks ? this.#blocked(x) : this.#emitter.emit(x),
      filters: this.#preparedFilters(input, filters),
      attributes: { strides, dilations, pads: padsOf(padding), group: groups },
    };
  }

  #preparedFilters(input: number, { dtype, shape }: Node): Wire {
    const known = this.prepared.find((each) => each.input === input);
    if (known) return known.wire;
    const wire = this.#emitter.writer.wire(dtype);
    const how = graphOf([inBlocks(g.input(dtype, shape), this.#width)]);
    this.prepared.push({ input, how, wire });
    return wire;
  }

  /** A factor for each channel is a depthwise convolution, which can take in a norm's bias and what follows it. */
  #scaled(x: Node, factors: Node): Convolution | undefined {
    const wire = this.#wires.get(x);
    if (!wire || !isByChannel(factors, x)) return undefined;
    const filters = this.#emitter.emit(g.reshape(factors, [dim(x, 1), 1, 1, 1]));
    return { x: wire, filters, attributes: { group: dim(x, 1) } };
  }

  #added(x: Node, other: Node): Convolution | undefined {
    const open = this.#extensible(x);
    if (!open || open.addend) return undefined;
    if (sameShape(x.shape, other.shape)) return { ...open, addend: this.#blocked(other) };
    return !open.bias && isByChannel(other, x) ? { ...open, bias: this.#emitter.emit(g.flatten(other)) } : undefined;
  }

  /** A convolution that can take in a further step. One with another reader cannot, as it would be computed twice. */
  #extensible(node: Node): Convolution | undefined {
    const convolution = this.#convolutions.get(node);
    return this.#readerCounts.get(node) === 1 && !convolution?.rectifies ? convolution : undefined;
  }

  #call({ x, filters, attributes, bias, addend, rectifies }: Convolution): Wire {
    const settings = { ...attributes, ...(rectifies && { activation: "Relu" }) };
    return this.#emitter.writer.node("nchwc:Conv", [x, filters, bias, addend], settings);
  }

  #followerOf(node: Node): Wire | undefined {
    const pooling = maxPoolOf(node);
    if (pooling) return this.#pooled(pooling);
    const isElementwise = node.op === "unary" || node.op === "binary";
    const isAlike = (input: Node) => this.#wires.has(input) && sameShape(input.shape, node.shape);
    if (!isElementwise || !node.inputs.every(isAlike)) return undefined;
    const given = node.inputs.map((input) => [input, this.#wires.get(input) as Wire] as const);
    return this.#emitter.emitOver(given, (inputs) => g.make(node, inputs, node.dtype, node.shape));
  }

  #pooled(pooling: Pooling): Wire | undefined {
    const x = this.#wires.get(pooling.source);
    if (!x) return undefined;
    const emitter = this.#emitter;
    return emitter.writer.ifFinite(
      x,
      () => emitter.writer.node("nchwc:MaxPool", [x], pooling.attributes),
      () => this.#reordered(emitter.emitOver([[pooling.source, this.#unblocked(x, pooling.source)]], pooling.exactly)),
    );
  }

  #blocked(node: Node): Wire {
    return this.#wires.get(node) ?? this.#reordered(this.#emitter.emit(node));
  }

  #reordered(plain: Wire): Wire {
    return this.#emitter.writer.node("nchwc:ReorderInput", [plain]);
  }

  #unblocked(wire: Wire, like: Node): Wire {
    return this.#emitter.writer.node("nchwc:ReorderOutput", [wire], { channels: dim(like, 1) });
  }
}

function isByChannel({ shape }: Node, x: Node): boolean {
  return [
    [dim(x, 1), 1, 1],
    [1, dim(x, 1), 1, 1],
  ].some((each) => sameShape(shape, each));
}

/** A block of filters goes innermost. If they are blocks deep, a block of their channels goes just outside that. */
function inBlocks(filters: Node, width: number): Node {
  const [count, depth, height, breadth] = filters.shape as [number, number, number, number];
  const area = height * breadth;
  const byFilter = moveAxis(g.reshape(filters, [count / width, width, depth * area]), 1, 2);
  if (depth % width !== 0) return g.reshape(byFilter, filters.shape);
  const byChannel = g.reshape(byFilter, [(count * depth) / width ** 2, width, area, width]);
  return g.reshape(moveAxis(byChannel, 1, 2), filters.shape);
}
