import { ChipmuxError } from "../../../common/errors.js";
import type { DType } from "../../array/dtype.js";
import { type Shape, type Spec, sameShape } from "../../array/shape.js";
import type { HostArray, ValueInfo } from "../../array/values.js";
import * as g from "../../graph/build.js";
import { leafOf } from "../../graph/fold.js";
import { type Graph, graphOf, inOrder, type Node } from "../../graph/node.js";
import type { Lowering, Pause, Weight } from "./definition.js";
import { fromStored, storedSpec, toStored } from "./narrow.js";
import type { Network } from "./network.js";
import { RANDOM_STATE, randomBits } from "./random.js";
import { type AnyArray, isPlain, type Value } from "./values.js";
import { Walker } from "./walk.js";

// Cuts a model into stages, each a graph of fixed shapes. A run keeps its arrays in a list of slots: the weights, the
// random state, the caller's arrays, and then the outputs of each stage. Most models are one stage.

/** An array of a run. An empty one has no slot. */
export interface SlottedArray {
  dtype: DType;
  shape: Shape;
  slot?: number;
}

/** A model's input or output: an array, a sequence, or nothing. */
export type SlottedValue = SlottedArray | SlottedValue[] | null;

/** All that decides the first stage. */
export interface Request {
  inputs: SlottedValue[];
  /** The first slot after those of the inputs. */
  slotCount: number;
  /** The slots whose memory an output may take. */
  donated: readonly number[];
  /** The positions of the outputs to give. */
  outputs: readonly number[];
}

export interface StageGraph {
  /** Absent if there is nothing to compute. */
  graph?: Graph;
  /** The slot of each of its inputs. */
  reads: number[];
  /** Either the next stage depends on the elements of an array, or this is the last. */
  question?: Required<SlottedArray>;
  outputs?: SlottedValue[];
}

/** Gives the same stages whenever it gets the same request and answers, so that they can be kept. */
export class StageCutter {
  readonly #network: Network;
  readonly #request: Request;
  readonly #lowering: Lowering<Value[]>;
  readonly #slots = new Map<Node, number>();
  /** The node for each slot that is not a stage's output. */
  readonly #leaves = new Map<number, Node>();
  /** The outputs of the latest stage. */
  #computed: Node[] = [];
  #slotCount: number;
  #draws = 0;

  constructor(network: Network, request: Request) {
    this.#network = network;
    this.#request = request;
    this.#slotCount = request.slotCount;
    const walker = new Walker({
      weight: (weight) => this.#weight(weight),
      randomBits: (shape, seed) =>
        randomBits(this.#leaf(network.weights.length, RANDOM_STATE), this.#draws++, shape, seed),
    });
    const inputs = network.body.inputs.map((_, index) => {
      const slotted = request.inputs[index] ?? null;
      return slotted === null && index >= network.inputs.length ? undefined : this.#valueAt(slotted);
    });
    this.#lowering = walker.run(network.body, inputs);
  }

  /** @param answer The elements that the previous stage asked for. That stage's graph cannot be used after this call. */
  next(answer?: HostArray): StageGraph {
    for (const node of this.#computed.splice(0)) {
      g.become(node, g.input(node.dtype, node.shape));
      this.#slots.set(node, this.#slotCount++);
    }
    const next = this.#lowering.next(answer as HostArray);
    return next.done ? this.#lastStage(next.value) : this.#stageUpTo(next.value);
  }

  #leaf(slot: number | undefined, { dtype, shape }: Spec): Node {
    if (slot === undefined) return g.filled(0, dtype, shape);
    const node = this.#leaves.get(slot) ?? g.input(dtype, shape);
    this.#leaves.set(slot, node);
    this.#slots.set(node, slot);
    return node;
  }

  #weight(weight: Weight): Value {
    const { dtype, shape } = weight;
    if ("index" in weight) return this.#valueAt({ dtype, shape, slot: weight.index });
    return fromStored(leafOf({ ...storedSpec(dtype, shape), data: weight.data }), dtype, shape);
  }

  #valueAt(slotted: SlottedValue): Value {
    if (slotted === null) return null;
    if (Array.isArray(slotted)) return slotted.map((item) => this.#valueAt(item));
    const { dtype, shape, slot } = slotted;
    return fromStored(this.#leaf(slot, storedSpec(dtype, shape)), dtype, shape);
  }

  #stageUpTo({ node, live }: Pause): StageGraph {
    const { dtype, shape } = node;
    if (node.op === "input") return { reads: [], question: { dtype, shape, slot: this.#slots.get(node) as number } };
    this.#computed = [...new Set([node, ...this.#worthKeeping(live)])];
    const graph = graphOf(this.#computed);
    return { graph, reads: this.#slotsOf(graph.inputs), question: { dtype, shape, slot: this.#slotCount } };
  }

  /** What follows from weights and constants alone takes no memory until it is needed, and is left for then. */
  #worthKeeping(live: Value[]): Node[] {
    const nodes = (live.flat(2) as Value[]).filter(isPlain).filter((node) => node.op !== "input");
    const varying = new Set<Node>();
    const isGiven = (node: Node) => node.op === "input" && (this.#slots.get(node) ?? 0) >= this.#network.weights.length;
    for (const node of inOrder(nodes))
      if (isGiven(node) || node.inputs.some((each) => varying.has(each))) varying.add(node);
    return nodes.filter((node) => varying.has(node));
  }

  #lastStage(results: Value[]): StageGraph {
    const stored: Node[] = [];
    const place = (value: Value, info: ValueInfo): SlottedValue => {
      if (value === null) return null;
      if (Array.isArray(value)) return value.map((item) => place(item, info));
      requireDeclaredType(value, info);
      const { dtype, shape } = value;
      return { dtype, shape, slot: shape.includes(0) ? undefined : this.#slotCount + stored.push(toStored(value)) - 1 };
    };
    const outputs = this.#request.outputs.map((index) =>
      place(results[index] as Value, this.#network.outputs[index] as ValueInfo),
    );
    if (stored.length === 0) return { reads: [], outputs };
    const graph = graphOf(stored);
    return { graph: { ...graph, heirs: this.#heirsOf(stored) }, reads: this.#slotsOf(graph.inputs), outputs };
  }

  /** An output that is a donated input with a part replaced, as a cache is, is written in place. */
  #heirsOf(outputs: Node[]): Map<Node, number> {
    const heirs = new Map<Node, number>();
    for (const [position, output] of outputs.entries()) {
      let origin = output;
      while (["updateAt", "scatter", "reshape", "require"].includes(origin.op)) origin = origin.inputs[0] as Node;
      const isDonated = origin.op === "input" && this.#request.donated.includes(this.#slots.get(origin) as number);
      if (isDonated && sameShape(origin.shape, output.shape)) heirs.set(origin, position);
    }
    return heirs;
  }

  #slotsOf(inputs: Node[]): number[] {
    return inputs.map((node) => this.#slots.get(node) as number);
  }
}

function requireDeclaredType({ dtype }: AnyArray, info: ValueInfo): void {
  if (dtype === info.dtype) return;
  const message = `the model declares its output "${info.name}" as ${info.dtype}, but computes ${dtype}`;
  throw new ChipmuxError("BAD_MODEL", message, "Export it again.");
}
