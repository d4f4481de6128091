import type { Content } from "./content.js";
import { type Message, many, one, readMessage, type Schema, type Span } from "./protobuf.js";

// The structure of an ONNX model, without its weights. The numbers are the fields of onnx.proto.

export interface ModelOutline {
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
  /** Absent too if they are packed. */
  integers?: number[];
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
  1: one("irVersion", "number"),
  7: one("graph", () => GRAPH),
  8: many("opsets", () => OPSET),
  25: many("functions", () => FUNCTION),
};
const OPSET: Schema = { 1: one("domain", "text"), 2: one("version", "number") };
const GRAPH: Schema = {
  1: many("nodes", () => NODE),
  5: many("weights", () => WEIGHT),
  11: many("inputs", () => DECLARATION),
  12: many("outputs", () => DECLARATION),
  13: many("values", () => DECLARATION),
};
const FUNCTION: Schema = {
  1: one("name", "text"),
  4: many("inputs", "text"),
  5: many("outputs", "text"),
  7: many("nodes", () => NODE),
  10: one("domain", "text"),
  13: one("overload", "text"),
};
const NODE: Schema = {
  [NODE_INPUT_FIELD]: many("inputs", "text"),
  2: many("outputs", "text"),
  4: one("op", "text"),
  5: many("attributes", () => ATTRIBUTE),
  7: one("domain", "text"),
  8: one("overload", "text"),
};
const ATTRIBUTE: Schema = {
  1: one("name", "text"),
  3: one("integer", "number"),
  5: one("tensor", () => WEIGHT),
  6: one("graph", () => GRAPH),
  8: many("integers", "number"),
  21: one("reference", "text"),
};
const WEIGHT: Schema = {
  2: one("elementType", "number"),
  8: one("name", "text"),
  9: one("raw", "span"),
  13: many("storage", () => SETTING),
  14: one("isExternal", "number"),
};
const SETTING: Schema = { 1: one("key", "text"), 2: one("value", "text") };
const DECLARATION: Schema = { 1: one("name", "text"), 2: one("type", () => TYPE) };
const TYPE: Schema = { 1: one("tensor", () => TENSOR_TYPE) };
const TENSOR_TYPE: Schema = { 1: one("elementType", "number") };

export function readOutline(content: Content): Promise<ModelOutline> {
  return readMessage(content, MODEL);
}

export function isStandard({ domain }: { domain?: string }): boolean {
  return !domain || domain === "ai.onnx";
}

export function attributeOf({ attributes }: Node, name: string): Attribute | undefined {
  return attributes?.findLast((attribute) => attribute.name === name);
}
