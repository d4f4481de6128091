import { isFloat } from "../array/dtype.js";
import * as g from "./build.js";
import { type Graph, graphOf, type Node, type NodeOf } from "./node.js";
import { faultCodeIn } from "./requirements.js";
import { rewritten } from "./rewrite.js";

// A runtime that writes over its inputs cannot undo that when a requirement turns out to be broken. So each such write
// is guarded: if anything before it has failed, it writes back the elements that were there.

/** The position of an input, and that of the output that replaces it. */
export interface Succession {
  input: number;
  output: number;
}

type Patch = NodeOf<"scatter" | "updateAt">;

/** Undefined if the graph has no state. */
export function successionsOf({ inputs, state }: Graph): Succession[] | undefined {
  return state && Array.from(state, ([node, output]) => ({ input: inputs.indexOf(node), output }));
}

/** @param guardsWholes The runtime also writes over an input all of whose elements are replaced. */
export function withGuardedState(graph: Graph, { guardsWholes }: { guardsWholes: boolean }): Graph {
  const { state, inputs } = graph;
  if (!state || !faultCodeIn(graph.nodes, true)) return graph;
  const chains = new Map(Array.from(state, ([input, at]) => [input, patchesBetween(input, graph.outputs[at] as Node)]));
  const patches = new Set<Node>([...chains.values()].flatMap((chain) => chain ?? []));
  let isSound: Node | undefined;
  const outputs = rewritten(graph.outputs, (node, original) => {
    const faultCode = faultCodeIn([node], true);
    if (faultCode) isSound = isSound ? g.and(isSound, g.eq(faultCode, 0)) : g.eq(faultCode, 0);
    return isSound && patches.has(original) ? onlyIf(isSound, node as Patch) : node;
  });
  for (const [input, at] of state)
    if (guardsWholes && !chains.get(input)) outputs[at] = g.where(isSound as Node, outputs[at] as Node, input);
  return { ...graphOf(outputs), inputs, state };
}

/** Undefined unless the output is the input with some of its elements changed. */
function patchesBetween(input: Node, output: Node): Patch[] | undefined {
  const patches: Patch[] = [];
  for (let node = output; node !== input; node = node.inputs[0] as Node) {
    if (node.op === "scatter" || node.op === "updateAt") patches.push(node);
    else if (node.op !== "reshape") return undefined;
  }
  return patches;
}

function onlyIf(condition: Node, patch: Patch): Node {
  const { axis } = patch;
  if (patch.op === "updateAt") {
    const [target, values, start] = patch.inputs as [Node, Node, Node];
    const old = g.sliceAt(target, axis, start, values.shape[axis] as number);
    return g.updateAt(target, axis, start, g.where(condition, values, old));
  }
  const [target, indices, values] = patch.inputs as [Node, Node, Node];
  const nothing = { sum: isFloat(target.dtype) ? -0 : 0, prod: 1 }[patch.combine as string];
  const harmless = nothing ?? g.gather(target, indices, axis, patch.layout);
  return g.scatter(target, indices, g.where(condition, values, harmless), patch);
}
