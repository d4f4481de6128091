import { type Attributes, encodeNode } from "../../../onnx/encode.js";
import { attributeOf } from "../../../onnx/outline.js";
import { ELEMENT_TYPES, type Node, ONNX } from "../../../onnx/schema.js";
import type { Hazard } from "./hazards.js";
import { fieldsExcept } from "./splice.js";

// Each hazard's remedy, in standard operators.

const EMPTY_FRAMES = "STFT cannot take empty frames";

/** Adds a node, and gives the name of its result. */
type AddNode = (op: string, inputs: string[], attributes?: Attributes, name?: string) => string;

/** The nodes that take the place of `node`. */
export function guard(node: Node, encoded: Uint8Array, hazard: Hazard): Uint8Array[] {
  const nodes: Uint8Array[] = [];
  const add: AddNode = (op, inputs, attributes, name) => {
    const output = `chipmux/guard_${node.span.start}_${nodes.length}`;
    nodes.push(encodeNode({ op, name: name && `${name} (at byte ${node.span.start})`, inputs, output, attributes }));
    return output;
  };
  const operands = [...(node.inputs ?? [])];
  const [a, b, window, frameLength] = operands as [string, string, string, string?];
  if (hazard === "inexact" || hazard === "inexact unsigned") {
    const quotient = add("Div", hazard === "inexact" ? integerOperands(add, "Div", "int64", a, b) : [a, b]);
    const wholePart = add("Mul", [quotient, b]);
    return [...nodes, encodeNode({ op: "Sub", inputs: [a, wholePart], output: node.outputs?.[0] ?? "" })];
  }
  if (hazard === "any") operands[1] = divisorOfAnyType(add, a, b);
  else if (hazard === "empty")
    operands[0] = checked(add, a, zeroIfFatal(add, node, a), `${node.op} cannot take this empty input`);
  else if (hazard !== "frame") operands.splice(0, 2, ...integerOperands(add, node.op, hazard, a, b));
  else if (frameLength) operands[3] = checked(add, frameLength, frameLength, EMPTY_FRAMES);
  else operands[2] = checked(add, window, add("Size", [window]), EMPTY_FRAMES);
  const otherFields = fieldsExcept(encoded, ONNX.numberOf("Node", "inputs"));
  return [...nodes, Buffer.concat([ONNX.encode("Node", { inputs: operands }), ...otherFields])];
}

/** a / -1 becomes -a / 1, and a mod -1 becomes a mod 1. No fusion of the runtime's can bring that -1 back. */
function integerOperands(add: AddNode, op: Node["op"], dtype: "int32" | "int64", a: string, b: string): string[] {
  const isMinusOne = add("Cast", [add("Equal", [b, constant(add, -1, dtype)])], { to: ELEMENT_TYPES[dtype] });
  const sign = add("Sub", [constant(add, 1, dtype), add("Add", [isMinusOne, isMinusOne])]);
  return [op === "Div" ? add("Mul", [a, sign]) : a, add("Mul", [b, sign])];
}

/**
 * 1 where `b` is -1 and `a` is the most negative integer, and otherwise `b`. It can name no type and hence no constant, and
 * must leave every float as it is, so it works on signs, which stay finite.
 */
function divisorOfAnyType(add: AddNode, a: string, b: string): string {
  const isNonZero = (x: string) => add("Abs", [add("Sign", [x])]);
  const [signOfB, bIsNonZero] = [add("Sign", [b]), isNonZero(b)];
  const doublingWrapsToZero = add("Sub", [isNonZero(a), isNonZero(add("Add", [a, a]))]);
  const bIsUnit = add("Sub", [bIsNonZero, isNonZero(add("Sub", [b, signOfB]))]);
  const minusTwoIfNegative = add("Sub", [signOfB, bIsNonZero]);
  return add("Sub", [b, add("Mul", [doublingWrapsToZero, add("Mul", [bIsUnit, minusTwoIfNegative])])]);
}

/** A 0-d int64. The empty inputs that the kernel does survive give another value than 0. */
function zeroIfFatal(add: AddNode, node: Node, x: string): string {
  const lengthOf = (axis: number) => add("Gather", [add("Shape", [x]), constant(add, axis)]);
  if (node.op?.endsWith("LSTM")) return lengthOf(1);
  const harmlessAxis = node.op === "ConvTranspose" ? 0 : attributeOf(node, "axis")?.integer;
  if (harmlessAxis === undefined) return add("Size", [x]);
  const isHarmless = add("Equal", [lengthOf(harmlessAxis), constant(add, 0)]);
  return add("Add", [add("Size", [x]), add("Cast", [isHarmless], { to: ELEMENT_TYPES.int64 })]);
}

/** `x` itself, by way of a Div that fails in good order, under the name `complaint`, if the lone integer `count` is 0. */
function checked(add: AddNode, x: string, count: string, complaint: string): string {
  const divisor = add("Cast", [count], { to: ELEMENT_TYPES.int64 });
  const one = add("Div", [divisor, divisor], undefined, complaint);
  return add("Reshape", [x, add("Mul", [add("Shape", [x]), one])]);
}

function constant(add: AddNode, value: number, dtype: "int32" | "int64" = "int64"): string {
  const data = dtype === "int32" ? Int32Array.of(value) : BigInt64Array.of(BigInt(value));
  return add("Constant", [], { value: { dtype, shape: [], data } });
}
