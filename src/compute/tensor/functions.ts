import * as composites from "./composites.js";
import { dimOf } from "./method.js";
import { type Operand, Tensor } from "./tensor.js";
import type { Dim } from "./types.js";

// The operators that PyTorch has as functions rather than as methods.

/** Joins tensors along one of their dimensions. */
export function cat(tensors: readonly Tensor[], dim?: Dim): Tensor {
  return new Tensor(composites.cat(unwrapEach(tensors), dimOf(dim)));
}

/** Joins tensors of one shape along a new dimension. */
export function stack(tensors: readonly Tensor[], dim?: Dim): Tensor {
  return new Tensor(composites.stack(unwrapEach(tensors), dimOf(dim)));
}

export function where(condition: Tensor, ifTrue: Operand, ifFalse: Operand): Tensor {
  return new Tensor(composites.where(Tensor.unwrap(condition), Tensor.unwrap(ifTrue), Tensor.unwrap(ifFalse)));
}

/** Sums products of elements as an equation such as "ij,jk->ik" says. The operands may also come in one list. */
export function einsum(equation: string, ...operands: Tensor[] | [readonly Tensor[]]): Tensor {
  return new Tensor(composites.einsum(equation, unwrapEach(operands.flat())));
}

function unwrapEach(list: unknown): unknown {
  return Array.isArray(list) ? Array.from(list, Tensor.unwrap) : list;
}
