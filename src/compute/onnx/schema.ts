import { Schema } from "../../common/protobuf.js";
import type { DType } from "../array/dtype.js";
import type { Message, Span } from "./protobuf.js";

// The part of onnx.proto that we read or write, under plainer names.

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

export const ATTRIBUTE_TYPES = { integer: 2, text: 3, tensor: 4, graph: 5, integers: 7 };

export const ONNX = new Schema<Writable<{ Model: Model; Node: Node; Setting: Setting }>>(`
  message Model {
    int64 irVersion = 1;
    Graph graph = 7;
    repeated Opset opsets = 8;
    repeated LocalFunction functions = 25;
  }
  message Opset { string domain = 1; int64 version = 2; }
  message Graph {
    repeated Node nodes = 1;
    string name = 2;
    repeated Weight weights = 5;
    repeated Declaration inputs = 11;
    repeated Declaration outputs = 12;
    repeated Declaration values = 13;
  }
  message LocalFunction {
    string name = 1;
    repeated string inputs = 4;
    repeated string outputs = 5;
    repeated Node nodes = 7;
    string domain = 10;
    string overload = 13;
  }
  message Node {
    repeated string inputs = 1;
    repeated string outputs = 2;
    string name = 3;
    string op = 4;
    repeated Attribute attributes = 5;
    string domain = 7;
    string overload = 8;
  }
  message Attribute {
    string name = 1;
    oneof value { int64 integer = 3; bytes text = 4; Weight tensor = 5; Graph graph = 6; }
    repeated int64 integers = 8;
    int32 type = 20;
    string reference = 21;
  }
  message Weight {
    repeated int64 shape = 1;
    int32 elementType = 2;
    string name = 8;
    bytes raw = 9;
    repeated Setting storage = 13;
    int32 isExternal = 14;
  }
  message Setting { string key = 1; string value = 2; }
  message Declaration { string name = 1; Type type = 2; }
  message Type { TensorType tensor = 1; }
  message TensorType { int32 elementType = 1; Shape shape = 2; }
  message Shape { repeated Dimension dimensions = 1; }
  message Dimension { oneof value { int64 size = 1; string name = 2; } }
`);

/** A message that has been read says where its bytes lie. One that is to be written has them. */
export type Writable<T> = T extends Span
  ? Uint8Array
  : T extends (infer Item)[]
    ? readonly Writable<Item>[]
    : T extends object
      ? { [Key in keyof T as Exclude<Key, "span">]: Writable<T[Key]> }
      : T;

export interface Model {
  irVersion?: number;
  graph?: Graph;
  opsets?: { domain?: string; version?: number }[];
  functions?: LocalFunction[];
}

export interface Graph {
  name?: string;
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
  name?: string;
  op?: string;
  domain?: string;
  overload?: string;
  inputs?: string[];
  outputs?: string[];
  attributes?: Attribute[];
}

export interface Attribute extends Message {
  name?: string;
  type?: number;
  integer?: number;
  text?: Span;
  /** In an outline, absent too if they are packed. So is the shape of a weight. */
  integers?: number[];
  tensor?: Weight;
  graph?: Graph;
  /** Within a function: the attribute of the call that gives this one its value. */
  reference?: string;
}

export interface Weight extends Message {
  name?: string;
  elementType?: number;
  shape?: number[];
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
  type?: { tensor?: { elementType?: number; shape?: { dimensions?: { size?: number; name?: string }[] } } };
}
