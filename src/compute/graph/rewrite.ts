import * as g from "./build.js";
import { inOrder, type Node } from "./node.js";

/**
 * A copy of what `outputs` depend on, which must have no region. The nodes are made anew in the order in which they were
 * first made, and `replace` may put another in the place of each.
 */
export function rewritten(outputs: Node[], replace: (copy: Node, original: Node) => Node): Node[] {
  const copies = new Map<Node, Node>();
  const copyOf = (node: Node) => copies.get(node) as Node;
  for (const node of inOrder(outputs).sort((a, b) => a.serial - b.serial)) {
    const copy = node.inputs.length === 0 ? node : g.make(node, node.inputs.map(copyOf), node.dtype, node.shape);
    copies.set(node, replace(copy, node));
  }
  return outputs.map(copyOf);
}
