import type { DType } from "../../array/dtype.js";
import type { Shape } from "../../array/shape.js";
import type { Node } from "../../graph/node.js";

/** An array of a dtype that no device computes on, such as int4 or float8. */
export class Narrow {
  readonly dtype: DType;
  /** A uint8 for each element. */
  readonly bits: Node;

  constructor(dtype: DType, bits: Node) {
    this.dtype = dtype;
    this.bits = bits;
  }

  get shape(): Shape {
    return this.bits.shape;
  }
}

export type AnyArray = Node | Narrow;

/** What a name in an ONNX graph stands for: an array, a sequence, or an optional that is empty. */
export type Value = AnyArray | Value[] | null;

export function isPlain(value: Value | undefined): value is Node {
  return value != null && "op" in value;
}

export function bitsOrNode(array: AnyArray): Node {
  return array instanceof Narrow ? array.bits : array;
}

export function mapNodes(value: Value, change: (node: Node) => Node): Value {
  if (Array.isArray(value)) return value.map((item) => mapNodes(item, change));
  return value instanceof Narrow ? new Narrow(value.dtype, change(value.bits)) : value && change(value);
}
