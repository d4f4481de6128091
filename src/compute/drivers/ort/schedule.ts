import { type OnnxGraph, type OnnxNode, resultsOf } from "../../onnx/encode.js";

// Which nodes of a model the runtime runs, and in what order.

/** Its inputs, and then whatever the graphs within it read. */
export function readsOf({ inputs, attributes = {} }: OnnxNode): string[] {
  const isGraph = (value: unknown): value is OnnxGraph => typeof value === "object" && "nodes" in (value as object);
  return [
    ...inputs,
    ...Object.values(attributes)
      .filter(isGraph)
      .flatMap(({ nodes }) => nodes.flatMap(readsOf)),
  ];
}

/** Drops the nodes that a fused kernel has made useless, which the runtime would otherwise still run. */
export function neededFor(
  outputs: readonly string[],
  all: readonly OnnxNode[],
): { nodes: OnnxNode[]; names: Set<string> } {
  const names = new Set(outputs);
  const nodes: OnnxNode[] = [];
  for (const node of all.toReversed()) {
    if (!resultsOf(node).some((name) => names.has(name))) continue;
    nodes.push(node);
    for (const name of readsOf(node)) names.add(name);
  }
  return { nodes: nodes.reverse(), names };
}

/**
 * The runtime starts from the nodes that nothing reads, and works back through the operands, each time from the last in
 * the file. In this order it does an operand's long chain before the short one that it would have to keep meanwhile, such
 * as a weight's cast, and finishes early outputs first, such as the last layer's new weights.
 */
export function inFrugalOrder(nodes: readonly OnnxNode[]): OnnxNode[] {
  const depths = new Map<string, number>();
  const read = new Set<string>();
  const ranked = nodes.map((node) => {
    const [reads, results] = [readsOf(node), resultsOf(node)];
    const depth = 1 + reads.reduce((deepest, name) => Math.max(deepest, depths.get(name) ?? 0), 0);
    for (const name of reads) read.add(name);
    for (const name of results) depths.set(name, depth);
    return { node, results, depth };
  });
  ranked.sort((a, b) => a.depth - b.depth);
  const isRead = ({ results }: { results: string[] }) => results.some((name) => read.has(name));
  return [...ranked.filter(isRead), ...ranked.filter((each) => !isRead(each)).reverse()].map(({ node }) => node);
}
