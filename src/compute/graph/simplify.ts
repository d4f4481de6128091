import * as g from "./build.js";
import type { Node } from "./node.js";
import { rewritten } from "./rewrite.js";

/** The same values, bit for bit, without names and without steps that undo each other. */
export function simplified(outputs: Node[]): Node[] {
  return rewritten(outputs, (node) => {
    const [source] = node.inputs as [Node];
    if (node.op === "named") return source;
    if (node.op === "reshape") return g.reshape(source, node.shape);
    if (node.op === "transpose" && source.op === "transpose") {
      const axes = node.axes.map((axis) => source.axes[axis] as number);
      return g.transpose(source.inputs[0] as Node, axes);
    }
    return node;
  });
}
