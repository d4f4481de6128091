import type { Content } from "./content.js";
import { type Message, readMessage, type Schema, type Span } from "./protobuf.js";

// The structure of an ONNX model, without its weights. The numbers are the fields of onnx.proto.

export interface ModelOutline extends Message {
  irVersion?: number;
  graph?: Graph;
  opsets?: { domain?: string; version?: number }[];
  functions?: LocalFunction[];
}

export interface Graph {
  nodes?: Node[];
  weights?: Weight[];
  inputs?: Declaration[];
  outputs?: Declaration[];
  values?: Declaration[];
}

export interface LocalFunction {
  name?: string;
  domain?: string;
  overload?: string;
  inputs?: string[];
  outputs?: string[];
  nodes?: Node[];
}

export interface Node extends Message {
  op?: string;
  domain?: string;
  overload?: string;
  inputs?: string[];
  outputs?: string[];
  attributes?: Attribute[];
}

export interface Attribute extends Message {
  name?: string;
  integer?: number;
  tensor?: Weight;
  graph?: Graph;
  /** Within a function: the attribute of the call that gives this one its value. */
  reference?: string;
}

export interface Weight extends Message {
  name?: string;
  elementType?: number;
  /** Without it, integers are listed as varints. */
  raw?: Span;
  isExternal?: number;
  /** Where an external one is. */
  storage?: Setting[];
}

export interface Setting extends Message {
  key?: string;
  value?: string;
}

export interface Declaration {
  name?: string;
  type?: { tensor?: { elementType?: number } };
}

export const NODE_INPUT_FIELD = 1;

const MODEL: Schema = {
  1: ["irVersion", "number"],
  7: ["graph", () => GRAPH],
  8: ["opsets", () => OPSET, "list"],
  25: ["functions", () => FUNCTION, "list"],
};
const OPSET: Schema = { 1: ["domain", "text"], 2: ["version", "number"] };
const GRAPH: Schema = {
  1: ["nodes", () => NODE, "list"],
  5: ["weights", () => WEIGHT, "list"],
  11: ["inputs", () => DECLARATION, "list"],
  12: ["outputs", () => DECLARATION, "list"],
  13: ["values", () => DECLARATION, "list"],
};
const FUNCTION: Schema = {
  1: ["name", "text"],
  4: ["inputs", "text", "list"],
  5: ["outputs", "text", "list"],
  7: ["nodes", () => NODE, "list"],
  10: ["domain", "text"],
  13: ["overload", "text"],
};
const NODE: Schema = {
  [NODE_INPUT_FIELD]: ["inputs", "text", "list"],
  2: ["outputs", "text", "list"],
  4: ["op", "text"],
  5: ["attributes", () => ATTRIBUTE, "list"],
  7: ["domain", "text"],
  8: ["overload", "text"],
};
const ATTRIBUTE: Schema = {
  1: ["name", "text"],
  3: ["integer", "number"],
  5: ["tensor", () => WEIGHT],
  6: ["graph", () => GRAPH],
  21: ["reference", "text"],
};
const WEIGHT: Schema = {
  2: ["elementType", "number"],
  8: ["name", "text"],
  9: ["raw", "span"],
  13: ["storage", () => SETTING, "list"],
  14: ["isExternal", "number"],
};
const SETTING: Schema = { 1: ["key", "text"], 2: ["value", "text"] };
const DECLARATION: Schema = { 1: ["name", "text"], 2: ["type", () => TYPE] };
const TYPE: Schema = { 1: ["tensor", () => TENSOR_TYPE] };
const TENSOR_TYPE: Schema = { 1: ["elementType", "number"] };

export function readOutline(content: Content): Promise<ModelOutline> {
  return readMessage(content, MODEL);
}

export function isStandard({ domain }: { domain?: string }): boolean {
  return !domain || domain === "ai.onnx";
}

export function attributeOf({ attributes }: Node, name: string): Attribute | undefined {
  return attributes?.findLast((attribute) => attribute.name === name);
}
