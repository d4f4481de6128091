import * as g from "./build.js";
import type { Node } from "./node.js";
import { rewritten } from "./rewrite.js";

/** The same values, bit for bit, without names, without steps that undo each other, and with nothing computed twice. */
export function simplified(outputs: Node[]): Node[] {
  const known = new Map<string, Node>();
  return rewritten(outputs, (copy) => {
    const node = shortened(copy);
    const key = keyOf(node);
    if (!known.has(key)) known.set(key, node);
    return known.get(key) as Node;
  });
}

function shortened(node: Node): Node {
  const [source] = node.inputs as [Node];
  if (node.op === "named") return source;
  if (node.op === "reshape") return g.reshape(source, node.shape);
  if (node.op === "transpose" && source.op === "transpose") {
    const axes = node.axes.map((axis) => source.axes[axis] as number);
    return g.transpose(source.inputs[0] as Node, axes);
  }
  return node;
}

/** Equal only for nodes that have the same value. */
function keyOf(node: Node): string {
  if (node.op === "input" || node.op === "literal") return String(node.serial);
  if (node.op === "constant") return `${node.dtype} ${Object.is(node.value, -0) ? "-0" : node.value}`;
  return JSON.stringify({ ...node, serial: undefined, inputs: node.inputs.map(({ serial }) => serial) });
}
