import type { Graph, Node, NodeOf, Region } from "./node.js";

/** The nodes that have one value, and that a runtime has to say in its own way. */
export type Computation = Exclude<Node, { op: "parameter" | "named" | "branch" | "loop" | "result" }>;

/** Turns each node of a graph, once, into a value of a runtime's own language. */
export abstract class Translator<Value> {
  /** Those of the graph, and then those of each region that is being emitted. */
  readonly #scopes = [new Map<Node, Value[]>()];

  protected abstract compute(node: Computation): Value;

  /** @param inputs The values of all the node's inputs. */
  protected abstract control(node: NodeOf<"branch" | "loop">, inputs: Value[]): Value[];

  emit(node: Node): Value {
    return this.#valuesOf(node)[0] as Value;
  }

  /** Gives the graph's outputs. It goes in order, so that the recursion stays shallow. */
  emitGraph({ inputs, nodes, outputs }: Graph): Value[] {
    for (const node of [...inputs, ...nodes]) this.emit(node);
    return outputs.map((node) => this.emit(node));
  }

  /** Gives the region's outputs. What it has emitted is forgotten afterwards, since nothing outside can see it. */
  protected emitRegion(region: Region, given: readonly Value[]): Value[] {
    this.#scopes.push(new Map(region.inputs.map((input, index) => [input, [given[index] as Value]])));
    const results = this.emitGraph(region);
    this.#scopes.pop();
    return results;
  }

  #valuesOf(node: Node): Value[] {
    const known = this.#scopes.findLast((scope) => scope.has(node))?.get(node);
    if (known) return known;
    const values = this.#translate(node);
    this.#scopes.at(-1)?.set(node, values);
    return values;
  }

  #translate(node: Node): Value[] {
    if (node.op === "named") return this.#valuesOf(node.inputs[0] as Node);
    if (node.op === "result") return [this.#valuesOf(node.inputs[0] as Node)[node.index] as Value];
    if (node.op !== "branch" && node.op !== "loop") return [this.compute(node as Computation)];
    return this.control(
      node,
      node.inputs.map((input) => this.emit(input)),
    );
  }
}
