import { product, range } from "../../../common/collections.js";
import { isFloat } from "../../array/dtype.js";
import { widened } from "../../array/scalar.js";
import { dim, isSwapOfLastAxes, swapLastAxes, wide } from "../../graph/axes.js";
import * as g from "../../graph/build.js";
import { convolveByMatmul } from "../../graph/identities.js";
import type { Node, NodeOf } from "../../graph/node.js";
import { inSpace } from "../../graph/windows.js";
import { type Emitting, padsOf, type Wire } from "./writer.js";

// Matrix products and convolutions, which are the runtime's best kernels.

export function matmul(emitter: Emitting, node: Node): Wire {
  const { inputs, dtype } = node;
  const tiled = matmulByTiles(node);
  if (tiled) return emitter.emit(tiled);
  const [transA, transB] = inputs.map((input) => Number(isFloat(dtype) && isSwapOfLastAxes(input))) as [number, number];
  const operands = inputs.map((input, side) =>
    emitter.emit([transA, transB][side] ? (input.inputs[0] as Node) : input),
  );
  if (!transA && !transB) return emitter.writer.compute("MatMul", operands);
  return emitter.writer.compute("ms:FusedMatMul", operands, [], { transA, transB });
}

export function convolve(emitter: Emitting, node: NodeOf<"convolve">): Wire {
  const { strides, dilations, padding, groups, dtype } = node;
  const [x, filters] = node.inputs as [Node, Node];
  if (widened(dtype) !== "float32") return emitter.emit(convolveByMatmul(node));
  const spaced = g.pad(x, inSpace(padding.map(([, , between]) => [0, 0, between])));
  return emitter.writer.compute("Conv", [emitter.emit(spaced), emitter.emit(filters)], [], {
    strides,
    dilations,
    pads: padsOf(padding),
    group: groups,
  });
}

/** Below these sizes, a product costs more than it saves. The runtime sums far slower down columns than along rows. */
const FEWEST_FOR_COLUMNS = 2 ** 13;
const FEWEST_FOR_ROWS = 2 ** 18;
/** A shorter row leaves most of a vector register empty. */
const SHORTEST_ROW = 16;

/** A sum over the first axes or the last, as a product with a row of ones. Undefined if that would gain nothing. */
export function sumByMatmul({ axes, shape, inputs }: NodeOf<"reduce">): Node | undefined {
  const [x] = inputs as [Node];
  const [size, kept] = [g.sizeOf(x), product(shape)];
  const count = size / kept;
  const isSummed = x.shape.flatMap((length, axis) => (length > 1 ? axes.includes(axis) : []));
  const times = (matrix: Node) => g.reshape(g.matmul(g.filled(1, x.dtype, [1, count]), matrix), shape);
  if (x.dtype !== "float32" || kept === 1 || count === 1) return undefined;
  if (isSummed.lastIndexOf(true) < isSummed.indexOf(false) && size >= FEWEST_FOR_COLUMNS && kept >= SHORTEST_ROW)
    return times(g.reshape(x, [count, kept]));
  if (isSummed.lastIndexOf(false) < isSummed.indexOf(true) && size >= FEWEST_FOR_ROWS && count >= SHORTEST_ROW)
    return times(swapLastAxes(g.reshape(x, [kept, count])));
  return undefined;
}

/** As float32, this many elements are still in the processor's cache when they are multiplied. */
const TILE = 2 ** 20;
/** Up to here, cutting a matrix up costs more than it saves. */
const LARGEST_WHOLE = 4 * TILE;

/**
 * The runtime has no 16-bit kernel, and a large matrix that is widened all at once goes out to memory and back. So such
 * a matrix is widened and multiplied in tiles. Undefined for any other.
 */
function matmulByTiles({ inputs }: Node): Node | undefined {
  const [a, b] = inputs as [Node, Node];
  if (widened(b.dtype) === b.dtype || b.shape.length !== 2 || g.sizeOf(b) <= LARGEST_WHOLE) return undefined;
  const [depth, columns] = [dim(b, 0), dim(b, 1)];
  const width = Math.ceil(TILE / depth);
  const tileOf = (start: number, count: number) =>
    isSwapOfLastAxes(b)
      ? swapLastAxes(wide(g.slice(b.inputs[0] as Node, 0, start, count)))
      : wide(g.slice(b, 1, start, count));
  const left = wide(a);
  const parts = range(Math.ceil(columns / width)).map((index) =>
    g.matmul(left, tileOf(index * width, Math.min(width, columns - index * width))),
  );
  return g.concat(parts, a.shape.length - 1);
}
