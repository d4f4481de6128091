import { PbfWriter } from "pbf";
import { bytesOf, type DType } from "../../dtype.js";
import type { HostArray } from "../../values.js";

// Writes the part of ONNX's protobuf format that describes a plain graph. The numbers are the fields of onnx.proto.

export const ELEMENT_TYPES: Record<DType, number> = {
  float32: 1,
  uint8: 2,
  int8: 3,
  uint16: 4,
  int16: 5,
  int32: 6,
  int64: 7,
  string: 8,
  bool: 9,
  float16: 10,
  float64: 11,
  uint32: 12,
  uint64: 13,
  bfloat16: 16,
  float8_e4m3fn: 17,
  float8_e4m3fnuz: 18,
  float8_e5m2: 19,
  float8_e5m2fnuz: 20,
  uint4: 21,
  int4: 22,
  float4_e2m1: 23,
  float8_e8m0: 24,
  uint2: 25,
  int2: 26,
};

const IR_VERSION = 10;
const OPSETS = { "": 26, "com.microsoft": 1 };
const INT_ATTRIBUTE = 2;
const TENSOR_ATTRIBUTE = 4;
const INTS_ATTRIBUTE = 7;

export type Attributes = Record<string, number | readonly number[] | HostArray>;

export interface OnnxValue {
  name: string;
  /** An output may leave its type to be inferred. */
  dtype?: DType;
  /** Text names a dynamic dimension. Without a shape, any is accepted. */
  shape?: readonly (number | string)[];
}

export interface OnnxNode {
  op: string;
  /** The runtime's errors quote it. */
  name?: string;
  domain?: keyof typeof OPSETS;
  inputs: readonly string[];
  output: string;
  attributes?: Attributes;
}

export interface OnnxGraph {
  inputs: readonly OnnxValue[];
  outputs: readonly OnnxValue[];
  nodes: readonly OnnxNode[];
  weights?: Record<string, HostArray>;
}

export function encodeOnnx(graph: OnnxGraph): Uint8Array {
  const out = new PbfWriter();
  const message = (field: number, write: () => void) => out.writeMessage(field, write, undefined);

  const writeValue = ({ name, dtype, shape }: OnnxValue) => {
    out.writeStringField(1, name);
    if (dtype) message(2, () => message(1, () => writeTensorType(dtype, shape)));
  };
  const writeTensorType = (dtype: DType, shape: OnnxValue["shape"]) => {
    out.writeVarintField(1, ELEMENT_TYPES[dtype]);
    if (shape) message(2, () => shape.forEach(writeDimension));
  };
  const writeDimension = (size: number | string) =>
    message(1, () => (typeof size === "number" ? out.writeVarintField(1, size) : out.writeStringField(2, size)));

  out.writeVarintField(1, IR_VERSION);
  message(7, () => {
    for (const node of graph.nodes) message(1, () => writeNode(out, node));
    out.writeStringField(2, "chipmux");
    for (const [name, weight] of Object.entries(graph.weights ?? {})) message(5, () => writeWeight(out, name, weight));
    for (const input of graph.inputs) message(11, () => writeValue(input));
    for (const output of graph.outputs) message(12, () => writeValue(output));
  });
  for (const [domain, version] of Object.entries(OPSETS)) {
    message(8, () => {
      out.writeStringField(1, domain);
      out.writeVarintField(2, version);
    });
  }
  return out.finish();
}

export function encodeNode(node: OnnxNode): Uint8Array {
  const out = new PbfWriter();
  writeNode(out, node);
  return out.finish();
}

function writeNode(out: PbfWriter, { op, name, domain, inputs, output, attributes = {} }: OnnxNode): void {
  for (const input of inputs) out.writeStringField(1, input);
  out.writeStringField(2, output);
  if (name) out.writeStringField(3, name);
  out.writeStringField(4, op);
  for (const [name, value] of Object.entries(attributes)) {
    out.writeMessage(5, () => writeAttribute(out, name, value), undefined);
  }
  if (domain) out.writeStringField(7, domain);
}

function writeAttribute(out: PbfWriter, name: string, value: Attributes[string]): void {
  out.writeStringField(1, name);
  if (typeof value === "number") {
    out.writeVarintField(3, value);
    out.writeVarintField(20, INT_ATTRIBUTE);
  } else if ("data" in value) {
    out.writeMessage(5, () => writeWeight(out, name, value), undefined);
    out.writeVarintField(20, TENSOR_ATTRIBUTE);
  } else {
    for (const item of value) out.writeVarintField(8, item);
    out.writeVarintField(20, INTS_ATTRIBUTE);
  }
}

function writeWeight(out: PbfWriter, name: string, { dtype, shape, data }: HostArray): void {
  for (const size of shape) out.writeVarintField(1, size);
  out.writeVarintField(2, ELEMENT_TYPES[dtype]);
  out.writeStringField(8, name);
  out.writeBytesField(9, bytesOf(data));
}
