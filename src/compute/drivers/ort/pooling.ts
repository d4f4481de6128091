import * as g from "../../graph/build.js";
import { windowBySlicing } from "../../graph/identities.js";
import type { Node, NodeOf, Padding } from "../../graph/node.js";
import type { Attributes } from "../../onnx/encode.js";
import { type Emitting, padsOf, type Wire } from "./writer.js";

/** A window that `MaxPool` can compute, as long as every element is finite: its kernels lose NaN and -Infinity. */
export interface Pooling {
  /** Before it is padded. */
  source: Node;
  attributes: Attributes;
  /** The same for any elements, from a stand-in for `source`. */
  exactly(sources: Node[]): Node;
}

const MOST_AXES = 3;

export function window(emitter: Emitting, node: NodeOf<"window">): Wire {
  const pooling = maxPoolOf(node);
  if (!pooling) return emitter.emit(windowBySlicing(node));
  const x = emitter.emit(pooling.source);
  return emitter.writer.ifFinite(
    x,
    () => emitter.writer.node("MaxPool", [x], pooling.attributes),
    () => emitter.emitOver([[pooling.source, x]], pooling.exactly),
  );
}

export function maxPoolOf(node: Node): Pooling | undefined {
  if (node.op !== "window" || node.fn !== "max" || node.dtype !== "float32") return undefined;
  const { sizes, strides, dilations } = node;
  const { source, padding } = unpadded(node.inputs[0] as Node);
  const isStill = (axis: number) => sizes[axis] === 1 && strides[axis] === 1;
  // Each window must have an element of the source.
  const isNarrow = padding.every(
    ([before, after, gap], axis) => !gap && Math.max(before, after) < (sizes[axis] as number),
  );
  const space = padding.slice(2);
  const fits = space.length > 0 && space.length <= MOST_AXES && isStill(0) && isStill(1);
  if (!fits || !isNarrow || dilations.some((dilation) => dilation > 1)) return undefined;
  return {
    source,
    attributes: { kernel_shape: sizes.slice(2), strides: strides.slice(2), pads: padsOf(space) },
    exactly: ([x]) => windowBySlicing({ ...node, inputs: [g.pad(x as Node, padding, Number.NEGATIVE_INFINITY)] }),
  };
}

function unpadded(x: Node): { source: Node; padding: readonly Padding[] } {
  const [source, filler] = x.inputs as [Node, Node];
  return x.op === "pad" && filler.op === "constant" && filler.value === Number.NEGATIVE_INFINITY
    ? { source, padding: x.padding }
    : { source: x, padding: x.shape.map(() => [0, 0]) };
}
