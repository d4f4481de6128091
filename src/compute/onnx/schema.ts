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

export const ATTRIBUTE_TYPES = { real: 1, integer: 2, text: 3, tensor: 4, graph: 5, reals: 6, integers: 7, texts: 8 };

/** Before this version, every weight had to be listed as an input, and none could be overridden. */
export const FIRST_IR_WITH_DEFAULTS = 4;

export function dtypeOf(elementType: number | undefined): DType | undefined {
  return (Object.keys(ELEMENT_TYPES) as DType[]).find((dtype) => ELEMENT_TYPES[dtype] === elementType);
}

export const ONNX = new Schema<Writable<{ Model: Model; Node: Node; Attribute: Attribute; Setting: Setting }>>(`
  message Model {
    int64 irVersion = 1;
    string producer = 2;
    string producerVersion = 3;
    int64 version = 5;
    string description = 6;
    Graph graph = 7;
    repeated Opset opsets = 8;
    repeated Setting properties = 14;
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
    repeated Opset opsets = 9;
    string domain = 10;
    repeated Attribute defaults = 11;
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
    oneof value { float real = 2; int64 integer = 3; bytes text = 4; Weight tensor = 5; Graph graph = 6; }
    repeated float reals = 7;
    repeated int64 integers = 8;
    repeated string texts = 9;
    int32 type = 20;
    string reference = 21;
  }
  message Weight {
    repeated int64 shape = 1;
    int32 elementType = 2;
    bytes floats = 4;
    bytes int32s = 5;
    bytes int64s = 7;
    string name = 8;
    bytes raw = 9;
    bytes doubles = 10;
    bytes uint64s = 11;
    repeated Setting storage = 13;
    int32 isExternal = 14;
  }
  message Setting { string key = 1; string value = 2; }
  message Declaration { string name = 1; Type type = 2; }
  message Type { TensorType tensor = 1; Container sequence = 4; Container optional = 9; }
  message Container { Type item = 1; }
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
  producer?: string;
  producerVersion?: string;
  version?: number;
  description?: string;
  graph?: Graph;
  opsets?: Opset[];
  properties?: Setting[];
  functions?: LocalFunction[];
}

export interface Opset {
  domain?: string;
  version?: number;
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
  opsets?: Opset[];
  /** For the attributes that a call leaves out. */
  defaults?: Attribute[];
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
  real?: number;
  /** Rounded beyond 2^53, as are `integers`. */
  integer?: number;
  text?: Span;
  reals?: number[];
  integers?: number[];
  texts?: string[];
  tensor?: Weight;
  graph?: Graph;
  /** Within a function: the attribute of the call that gives this one its value. */
  reference?: string;
}

export interface Weight extends Message {
  name?: string;
  elementType?: number;
  shape?: number[];
  /** The elements are in one of these. `floats` and `doubles` are raw too, and the last three are packed varints. */
  raw?: Span;
  floats?: Span;
  doubles?: Span;
  int32s?: Span;
  int64s?: Span;
  uint64s?: Span;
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
  type?: Type;
}

export interface Type {
  tensor?: { elementType?: number; shape?: { dimensions?: { size?: number; name?: string }[] } };
  sequence?: { item?: Type };
  optional?: { item?: Type };
}
