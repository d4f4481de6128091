import * as v from "valibot";
import { product } from "../../../../common/collections.js";
import { isFloat } from "../../../array/dtype.js";
import { widened } from "../../../array/scalar.js";
import { dim, misfit, positions, swapLastAxes, wide } from "../../../graph/axes.js";
import * as g from "../../../graph/build.js";
import { takeAt } from "../../../graph/indexing.js";
import type { Node } from "../../../graph/node.js";
import * as binary from "../../../operators/binary.js";
import { evaluateEquation } from "../../../operators/einsum.js";
import * as matrix from "../../../operators/matrix.js";
import { type Definitions, define, number } from "../definition.js";
import { apply, repeat } from "./common.js";

export function matmul(a: Node, b: Node): Node {
  return apply(matrix.matmul, [a, b]);
}

/** It is scaled before it is rounded to 16 bits, which it might not fit. */
export function scaledProduct(a: Node, b: Node, factor: number): Node {
  return factor === 1 ? matmul(a, b) : g.cast(scaled(matmul(wide(a), wide(b)), factor), a.dtype);
}

function scaled(x: Node, factor: number): Node {
  if (factor === 1) return x;
  return g.cast(g.mul(isFloat(x.dtype) || Number.isInteger(factor) ? wide(x) : g.cast(x, "float64"), factor), x.dtype);
}

/** Gaussian elimination, each time by the row whose first element is largest. */
function determinant(x: Node): Node {
  const size = dim(x, -1);
  if (dim(x, -2) !== size) throw misfit("square matrices", x);
  const shape = [product(x.shape.slice(0, -2)), size, size];
  const rows = positions(shape, 1);
  const start: [Node, Node] = [g.reshape(wide(x), shape), g.filled(1, widened(x.dtype), [shape[0] as number, 1, 1])];
  const [, result] = repeat(size, start, ([matrices, soFar], at) => {
    const sizes = g.where(g.lt(rows, at), -1, g.unary("abs", g.sliceAt(matrices, 2, at, 1)));
    const best = g.cast(g.argReduce("max", sizes, 1, true), "int32");
    const pivotRow = takeAt(matrices, [positions(shape.slice(0, 2), 0), g.reshape(best, best.shape.slice(0, 2))]);
    // The pivot's row is done with, and the one at this step takes its place.
    const rest = g.where(g.eq(rows, best), g.sliceAt(matrices, 1, at, 1), matrices);
    const pivot = g.sliceAt(pivotRow, 2, at, 1);
    const factors = g.where(g.eq(pivot, 0), 0, g.div(g.sliceAt(rest, 2, at, 1), pivot));
    return [g.sub(rest, g.mul(factors, pivotRow)), g.mul(soFar, g.where(g.eq(best, at), pivot, g.unary("neg", pivot)))];
  });
  return g.cast(g.reshape(result, x.shape.slice(0, -2)), x.dtype);
}

export const MATRICES: Definitions = {
  MatMul: define({}, ([a, b]) => matmul(a, b)),
  Gemm: define(
    { alpha: number(1), beta: number(1), transA: number(0), transB: number(0) },
    ([a, b, c]: [Node, Node, Node?], { alpha, beta, transA, transB }) => {
      const result = scaledProduct(swapLastAxes(a, transA), swapLastAxes(b, transB), alpha);
      return c && beta !== 0 ? apply(binary.add, [result, scaled(c, beta)]) : result;
    },
  ),
  Einsum: define({ equation: v.string() }, (inputs, { equation }) => evaluateEquation(equation, inputs)),
  Det: define({}, ([x]) => determinant(x)),
};
