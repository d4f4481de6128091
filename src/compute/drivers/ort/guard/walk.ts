import { setImmediate as nextTurn } from "node:timers/promises";
import { isStandard } from "../../../onnx/outline.js";
import { FIRST_IR_WITH_DEFAULTS, type Graph, type LocalFunction, type Model, type Node } from "../../../onnx/schema.js";
import { type Facts, factsOfConstant, factsOfOutputs, kindOf } from "./facts.js";

const NODES_PER_TURN = 2000;

export type Visit = (node: Node, inputs: Facts[], outputs: Facts[]) => void;

/** The values that the nodes of one graph or function can name. */
class Scope {
  readonly #values = new Map<string | undefined, Facts>();
  readonly #outer: Scope | undefined;

  constructor(outer?: Scope) {
    this.#outer = outer;
  }

  get(name: string | undefined): Facts {
    return this.#values.get(name) ?? this.#outer?.get(name) ?? {};
  }

  add(name: string | undefined, facts: Facts = {}): void {
    if (name) this.#values.set(name, facts);
  }
}

/** Visits every node that can run, with what is known of its values. One in a function is visited for each call. */
export async function walk({ graph = {}, functions = [], irVersion = 0 }: Model, visit: Visit): Promise<void> {
  const keyOf = (domain = "", name = "", overload = "") => `${domain}\0${name}\0${overload}`;
  const functionsByKey = new Map(functions.map((each) => [keyOf(each.domain, each.name, each.overload), each]));
  const calling = new Set<LocalFunction>();
  let visited = 0;

  async function walkGraph(inner: Graph, passed: Facts[], outer?: Scope): Promise<Facts[]> {
    const { nodes = [], weights = [], inputs = [], outputs = [], values = [] } = inner;
    const scope = new Scope(outer);
    for (const weight of weights) scope.add(weight.name, factsOfConstant(weight));
    for (const [index, { name, type }] of inputs.entries()) {
      const isConstant = !outer && irVersion < FIRST_IR_WITH_DEFAULTS && scope.get(name).origin;
      // What Loop and Scan pass on lines up with their body's inputs from the end.
      const kind = kindOf(type?.tensor?.elementType) ?? passed[passed.length - inputs.length + index]?.kind;
      if (!isConstant) scope.add(name, { kind });
    }
    const declared = new Map([...values, ...outputs].map(({ name, type }) => [name, type?.tensor?.elementType]));
    await walkNodes(nodes, scope, declared);
    return outputs.map(({ name }) => ({ kind: scope.get(name).kind }));
  }

  async function walkCall(called: LocalFunction, passed: Facts[]): Promise<Facts[]> {
    if (calling.has(called)) throw new Error(`its function ${called.name} calls itself`);
    const scope = new Scope();
    for (const [index, name] of called.inputs?.entries() ?? []) scope.add(name, passed[index]);
    calling.add(called);
    await walkNodes(called.nodes ?? [], scope);
    calling.delete(called);
    return called.outputs?.map((name) => scope.get(name)) ?? [];
  }

  async function walkNodes(nodes: Node[], scope: Scope, declared?: Map<unknown, number | undefined>): Promise<void> {
    for (const node of nodes) {
      if (++visited % NODES_PER_TURN === 0) await nextTurn();
      const { op, inputs: inputNames = [], outputs: outputNames = [], attributes = [] } = node;
      const inputs = inputNames.map((name) => scope.get(name));
      const called = functionsByKey.get(keyOf(node.domain, op, node.overload));
      const isKnown = isStandard(node) && !called;
      let results = isKnown ? factsOfOutputs(node, inputs) : [];
      for (const { graph: inner } of attributes) {
        if (!inner) continue;
        const given = await walkGraph(inner, isKnown ? inputs : [], scope);
        // A loop's body gives its condition first.
        if (isKnown) results = given.slice(op === "Loop" ? 1 : 0);
      }
      if (called) results = await walkCall(called, inputs);
      const outputs = outputNames.map((name, index) => {
        const facts = { ...results[index], kind: kindOf(declared?.get(name)) ?? results[index]?.kind };
        scope.add(name, facts);
        return facts;
      });
      if (!called) visit(node, inputs, outputs);
    }
  }

  await walkGraph(graph, []);
}
