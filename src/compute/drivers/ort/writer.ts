import type { DType } from "../../array/dtype.js";
import type { Spec } from "../../array/shape.js";
import type { HostArray } from "../../array/values.js";
import type { Node, Padding } from "../../graph/node.js";
import type { Attributes, OnnxGraph, OnnxNode } from "../../onnx/encode.js";
import { ELEMENT_TYPES } from "../../onnx/schema.js";

/** A value in the ONNX graph. */
export interface Wire {
  name: string;
  dtype: DType;
}

/** What the parts of an emitter use of it. */
export interface Emitting {
  readonly writer: Writer;
  emit(node: Node): Wire;
  /** What `build` makes of stand-ins, each of which has the dtype and shape of a node and the value of a wire. */
  emitOver(given: readonly (readonly [Node, Wire])[], build: (standIns: Node[]) => Node): Wire;
}

/** ONNX lists what goes before each axis, and then what goes after each. */
export function padsOf(padding: readonly Padding[]): number[] {
  return [...padding.map(([before]) => before), ...padding.map(([, after]) => after)];
}

const FLOATS: DType[] = ["float32", "float64"];
const WIDE: DType[] = ["int32", "int64", ...FLOATS];
const NUMBERS: DType[] = ["uint8", "int8", "int16", ...WIDE];
const ALL_BUT_INT16 = NUMBERS.filter((dtype) => dtype !== "int16");

/** The dtypes that ONNX Runtime has kernels for, where those are not `NUMBERS`. */
const KERNELS: Record<string, DType[]> = {
  And: ["bool"],
  Or: ["bool"],
  Xor: ["bool"],
  Not: ["bool"],
  Neg: ["int8", "int16", ...WIDE],
  Equal: ["bool", ...NUMBERS],
  Expand: ["bool", "float16", ...NUMBERS],
  Compress: ["bool", "float16", ...NUMBERS],
  Min: ALL_BUT_INT16,
  Max: ALL_BUT_INT16,
  Where: ALL_BUT_INT16,
  ReduceMin: ALL_BUT_INT16,
  ReduceMax: ALL_BUT_INT16,
  ArgMin: ALL_BUT_INT16,
  ArgMax: ALL_BUT_INT16,
  ReduceSum: WIDE,
  ReduceProd: WIDE,
  CumSum: WIDE,
  MatMul: WIDE,
  TopK: WIDE,
  ScatterElements: ["bool", ...NUMBERS],
  Conv: ["float32"],
};

/** The next dtype that holds every value of each. Wrapping arithmetic gives the same low bits there. */
const WIDER: Partial<Record<DType, DType>> = {
  bool: "uint8",
  uint8: "int16",
  int8: "int16",
  int16: "int32",
  float16: "float32",
  bfloat16: "float32",
};

/** An operator outside the standard is written as `ms:FusedMatMul`. */
const DOMAINS: Record<string, OnnxNode["domain"]> = { ms: "com.microsoft", nchwc: "com.microsoft.nchwc" };

export const BITS_OF: Partial<Record<DType, DType>> = { float32: "int32", float64: "int64" };

/** Collects the nodes of an ONNX graph. */
export class Writer {
  nodes: OnnxNode[] = [];
  readonly weights: Record<string, HostArray> = {};
  /** The shapes, axes and bounds that the nodes take as inputs. */
  readonly parameters: Record<string, HostArray> = {};
  #count = 0;

  wire(dtype: DType): Wire {
    return { name: `v${this.#count++}`, dtype };
  }

  weight(array: HostArray): Wire {
    const wire = this.wire(array.dtype);
    this.weights[wire.name] = array;
    return wire;
  }

  integers(values: number | readonly number[]): Wire {
    const wire = this.wire("int64");
    const shape = typeof values === "number" ? [] : [values.length];
    const array: HostArray = { dtype: "int64", shape, data: BigInt64Array.from([values].flat(), BigInt) };
    (array.data.length > 0 ? this.parameters : this.weights)[wire.name] = array;
    return wire;
  }

  /** One node, exactly as given. Its result has the dtype of its first input unless told otherwise. */
  node(op: string, inputs: (Wire | undefined)[], attributes?: Attributes, dtype = (inputs[0] as Wire).dtype): Wire {
    return this.nodeWithResults(op, inputs, attributes, [dtype])[0] as Wire;
  }

  /** A node with any number of results. An input that is left out is undefined. */
  nodeWithResults(
    op: string,
    inputs: (Wire | undefined)[],
    attributes: Attributes | undefined,
    dtypes: readonly DType[],
  ): Wire[] {
    const outputs = dtypes.map((dtype) => this.wire(dtype));
    const [name, prefix = ""] = op.split(":").reverse() as [string, string?];
    this.nodes.push({
      op: name,
      domain: DOMAINS[prefix],
      inputs: inputs.map((wire) => wire?.name ?? ""),
      output: outputs.map(({ name }) => name),
      attributes,
    });
    return outputs;
  }

  /** A graph of the nodes that `body` adds, for an attribute. It may read the wires around it. */
  subgraph(types: readonly Pick<Spec, "dtype" | "shape">[], body: (inputs: Wire[]) => Wire[]): OnnxGraph {
    const outer = this.nodes;
    const inputs = types.map(({ dtype, shape }) => ({ ...this.wire(dtype), shape }));
    this.nodes = [];
    // Each output must come from a node of its own.
    const outputs = body(inputs).map((wire) => this.node("Identity", [wire]));
    const graph = { inputs, outputs, nodes: this.nodes };
    this.nodes = outer;
    return graph;
  }

  /**
   * For a float32 kernel that is right as long as `x` has no NaN or infinity. Looking is cheaper than making up for
   * them.
   */
  ifFinite(x: Wire, fast: () => Wire, exact: () => Wire): Wire {
    const limit = this.weight({ dtype: "float32", shape: [], data: Float32Array.of(Number.POSITIVE_INFINITY) });
    const holds = this.node("Less", [this.node("ReduceL1", [x], { keepdims: 0 }), limit], undefined, "bool");
    const branches = {
      then_branch: this.subgraph([], () => [fast()]),
      else_branch: this.subgraph([], () => [exact()]),
    };
    return this.node("If", [holds], branches, x.dtype);
  }

  cast(wire: Wire, dtype: DType): Wire {
    return wire.dtype === dtype ? wire : this.node("Cast", [wire], { to: ELEMENT_TYPES[dtype] }, dtype);
  }

  /** `wire` in the narrowest dtype that `op` has a kernel for. */
  widen(op: string, wire: Wire): Wire {
    let dtype = wire.dtype;
    while (!(KERNELS[op] ?? NUMBERS).includes(dtype)) dtype = WIDER[dtype] as DType;
    return this.cast(wire, dtype);
  }

  /** A node on widened operands, whose result stays wide. */
  compute(op: string, operands: Wire[], parameters: Wire[] = [], attributes?: Attributes, dtype?: DType): Wire {
    return this.node(op, [...operands.map((wire) => this.widen(op, wire)), ...parameters], attributes, dtype);
  }

  where(condition: Wire, ifTrue: Wire, ifFalse: Wire): Wire {
    const choices = [ifTrue, ifFalse].map((wire) => this.widen("Where", wire));
    const { dtype } = choices[0] as Wire;
    // Its kernel for floats turns -0 into 0, so they pass as their bits.
    const carrier = BITS_OF[dtype] ?? dtype;
    const operands = [condition, ...choices.map((wire) => this.reinterpret(wire, carrier))];
    return this.reinterpret(this.node("Where", operands, undefined, carrier), dtype);
  }

  reinterpret(wire: Wire, dtype: DType): Wire {
    return wire.dtype === dtype ? wire : this.node("BitCast", [wire], { to: ELEMENT_TYPES[dtype] }, dtype);
  }
}

/** The name of the operator for one of our functions. */
export function capitalize(name: string): string {
  return name.charAt(0).toUpperCase() + name.slice(1);
}
