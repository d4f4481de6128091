import type { Shape } from "../../array/shape.js";
import type { HostArray } from "../../array/values.js";
import type { Graph } from "../../graph/node.js";
import type { OnnxGraph } from "../../onnx/encode.js";
import { Emitter } from "./emitter.js";
import type { Preparation } from "./prepared.js";
import { inFrugalOrder, neededFor } from "./schedule.js";
import type { Wire } from "./writer.js";

/** Feeding a parameter costs a little on every run, and compiling it in costs a session for every shape. */
const MOST_FED_PARAMETERS = 8;

export interface Emitted {
  /** It takes the graph's inputs, what `preparations` make of them, and then `parameters`. */
  model: OnnxGraph;
  preparations: Preparation<Graph>[];
  parameters: HostArray[];
  /** Of the values that stand for a node, by name. */
  shapes: ReadonlyMap<string, Shape>;
}

/** @param blockWidth That of the blocked layout, if it is to be used. */
export function emitOnnx(graph: Graph, blockWidth?: number): Emitted {
  const emitter = new Emitter(graph, blockWidth);
  const { writer } = emitter;
  const inputs = graph.inputs.map((node) => emitter.emit(node));

  const outputs: Wire[] = [];
  for (const wire of emitter.emitGraph(graph)) {
    // ONNX Runtime writes into our memory only what a node has computed for that output alone.
    const needsCopy = inputs.includes(wire) || outputs.includes(wire) || wire.name in writer.weights;
    outputs.push(needsCopy ? writer.node("Identity", [wire]) : wire);
  }

  const { nodes, names } = neededFor(
    outputs.map(({ name }) => name),
    writer.nodes,
  );
  const needed = (arrays: Record<string, HostArray>) => Object.entries(arrays).filter(([name]) => names.has(name));
  const [weights, parameters] = [needed(writer.weights), needed(writer.parameters)];
  const [fed, builtIn] = parameters.length <= MOST_FED_PARAMETERS ? [parameters, []] : [[], parameters];
  const preparations = emitter.blocked?.prepared ?? [];
  const model = {
    inputs: [...inputs, ...preparations.map(({ wire }) => wire), ...fed.map(([name, { dtype }]) => ({ name, dtype }))],
    outputs,
    nodes: inFrugalOrder(nodes),
    weights: Object.fromEntries([...weights, ...builtIn]),
  };
  return { model, preparations, parameters: fed.map(([, array]) => array), shapes: emitter.shapes };
}
