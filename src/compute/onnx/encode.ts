import { bytesOf, type DType } from "../array/dtype.js";
import type { HostArray } from "../array/values.js";
import {
  ATTRIBUTE_TYPES,
  type Attribute,
  type Declaration,
  ELEMENT_TYPES,
  type Graph,
  type Node,
  ONNX,
  type Weight,
  type Writable,
} from "./schema.js";

// Writes a plain graph as an ONNX model.

const IR_VERSION = 10;
const OPSETS = { "": 26, "com.microsoft": 1, "com.microsoft.nchwc": 1 };

export type Attributes = Record<string, number | string | readonly number[] | HostArray | OnnxGraph>;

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
  output: string | readonly string[];
  attributes?: Attributes;
}

export interface OnnxGraph {
  inputs: readonly OnnxValue[];
  outputs: readonly OnnxValue[];
  nodes: readonly OnnxNode[];
  weights?: Record<string, HostArray>;
}

export function encodeOnnx(graph: OnnxGraph): Uint8Array {
  const opsets = Object.entries(OPSETS).map(([domain, version]) => ({ domain, version }));
  return ONNX.encode("Model", { irVersion: IR_VERSION, graph: graphOf(graph), opsets });
}

export function encodeNode(node: OnnxNode): Uint8Array {
  return ONNX.encode("Node", nodeOf(node));
}

export function resultsOf({ output }: OnnxNode): string[] {
  return [output].flat();
}

function graphOf({ inputs, outputs, nodes, weights = {} }: OnnxGraph): Writable<Graph> {
  return {
    name: "chipmux",
    nodes: nodes.map(nodeOf),
    weights: Object.entries(weights).map(([name, array]) => weightOf(name, array)),
    inputs: inputs.map(declarationOf),
    outputs: outputs.map(declarationOf),
  };
}

function nodeOf(node: OnnxNode): Writable<Node> {
  const { op, name, domain, inputs, attributes = {} } = node;
  return {
    op,
    name,
    domain,
    inputs,
    outputs: resultsOf(node),
    attributes: Object.entries(attributes).map(attributeOf),
  };
}

function attributeOf([name, value]: [string, Attributes[string]]): Writable<Attribute> {
  if (typeof value === "number") return { name, type: ATTRIBUTE_TYPES.integer, integer: value };
  if (typeof value === "string") return { name, type: ATTRIBUTE_TYPES.text, text: Buffer.from(value) };
  if ("nodes" in value) return { name, type: ATTRIBUTE_TYPES.graph, graph: graphOf(value) };
  if ("data" in value) return { name, type: ATTRIBUTE_TYPES.tensor, tensor: weightOf(name, value) };
  return { name, type: ATTRIBUTE_TYPES.integers, integers: value };
}

function weightOf(name: string, { dtype, shape, data }: HostArray): Writable<Weight> {
  return { name, elementType: ELEMENT_TYPES[dtype], shape, raw: bytesOf(data) };
}

function declarationOf({ name, dtype, shape }: OnnxValue): Writable<Declaration> {
  const dimensions = shape?.map((size) => (typeof size === "number" ? { size } : { name: size }));
  return {
    name,
    type: dtype && { tensor: { elementType: ELEMENT_TYPES[dtype], shape: dimensions && { dimensions } } },
  };
}
