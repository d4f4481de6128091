import { PbfWriter } from "pbf";
import { arrayTypeOf, bytesOf, type DType } from "../../src/compute/array/dtype.js";
import { ELEMENT_TYPES } from "../../src/compute/onnx/schema.js";

// For the models that `encodeOnnx` cannot describe: other opsets, subgraphs, functions and external weights.

type Value = number | string | Uint8Array | undefined;
export type Part = Uint8Array;

/** A protobuf message, from its fields by number. */
export function message(fields: Record<number, Value | Value[]>): Part {
  const out = new PbfWriter();
  for (const [field, values] of Object.entries(fields)) {
    for (const value of Array.isArray(values) ? values : [values]) {
      if (typeof value === "number") out.writeVarintField(Number(field), value);
      else if (typeof value === "string") out.writeStringField(Number(field), value);
      else if (value) out.writeBytesField(Number(field), value);
    }
  }
  return out.finish();
}

export function declare(name: string, dtype?: DType, shape?: (number | string)[]): Part {
  const dimensions = shape?.map((size) => message(typeof size === "number" ? { 1: size } : { 2: size }));
  const tensor = dtype && message({ 1: ELEMENT_TYPES[dtype], 2: dimensions && message({ 1: dimensions }) });
  return message({ 1: name, 2: tensor && message({ 1: tensor }) });
}

export function rawBytes(dtype: DType, values: (number | bigint)[]): Uint8Array {
  const array = new (arrayTypeOf(dtype))(values.length);
  array.set(values.map((value) => (dtype.endsWith("int64") ? BigInt(value) : Number(value))) as never);
  return bytesOf(array);
}

export function weight(name: string, dtype: DType, values: (number | bigint)[], shape = [values.length]): Part {
  return message({ 1: shape, 2: ELEMENT_TYPES[dtype], 8: name, 9: rawBytes(dtype, values) });
}

export function externalWeight(name: string, dtype: DType, length: number, location: string, offset = 0): Part {
  const storage = Object.entries({ location, offset: String(offset) }).map(([key, value]) =>
    message({ 1: key, 2: value }),
  );
  return message({ 1: length, 2: ELEMENT_TYPES[dtype], 8: name, 13: storage, 14: 1 });
}

export const attribute = {
  integer: (name: string, value: number) => message({ 1: name, 3: value, 20: 2 }),
  integers: (name: string, values: number[]) => message({ 1: name, 8: values, 20: 7 }),
  text: (name: string, value: string) => message({ 1: name, 4: value, 20: 3 }),
  real: (name: string, value: number) =>
    Buffer.concat([message({ 1: name, 20: 1 }), Uint8Array.of(0x15), rawBytes("float32", [value])]),
  tensor: (name: string, value: Part) => message({ 1: name, 5: value, 20: 4 }),
  graph: (name: string, value: Part) => message({ 1: name, 6: value, 20: 5 }),
  integerOfCall: (name: string, reference: string) => message({ 1: name, 20: 2, 21: reference }),
};

export type Attributes = Record<string, number | number[] | string | Part | undefined>;

/** A whole number is an integer, and a part is a graph. */
export function attributes(values: Attributes): Part[] {
  return Object.entries(values).flatMap(([name, value]) => {
    if (typeof value === "number") return (Number.isInteger(value) ? attribute.integer : attribute.real)(name, value);
    if (typeof value === "string") return attribute.text(name, value);
    return value === undefined
      ? []
      : [Array.isArray(value) ? attribute.integers(name, value) : attribute.graph(name, value)];
  });
}

/** @param text Such as `y = Div a b`, or `y = local:Half a` for another domain. `_` leaves an input out. */
export function node(text: string, ...attributes: Part[]): Part {
  const [outputs, [operator = "", ...inputs] = []] = text.split(" = ").map((side) => side.split(" "));
  const [op, domain] = operator.split(":").reverse();
  const named = inputs.map((name) => (name === "_" ? "" : name));
  return message({ 1: named, 2: outputs, 4: op, 5: attributes, 7: domain });
}

export interface GraphParts {
  inputs?: Part[];
  weights?: Part[];
  nodes: Part[];
  /** By default `y`, of no declared type. */
  outputs?: Part[];
}

export function graph({ inputs, weights, nodes, outputs = [declare("y")] }: GraphParts): Part {
  return message({ 1: nodes, 2: "test", 5: weights, 11: inputs, 12: outputs });
}

const opsets = (version: number) =>
  Object.entries({ "": version, "com.microsoft": 1, local: 1 }).map(([domain, n]) => message({ 1: domain, 2: n }));

/** In the domain `local`. It takes `p` and `q`, and gives `r`. */
export function localFunction(name: string, nodes: Part[], { opset = 21, attributes = [] as string[] } = {}): Part {
  return message({ 1: name, 4: ["p", "q"], 5: "r", 6: attributes, 7: nodes, 9: opsets(opset), 10: "local" });
}

export function model(parts: GraphParts & { opset?: number; irVersion?: number; functions?: Part[] }): Part {
  return message({ 1: parts.irVersion ?? 10, 7: graph(parts), 8: opsets(parts.opset ?? 21), 25: parts.functions });
}
