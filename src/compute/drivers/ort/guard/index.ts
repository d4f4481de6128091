import { PbfWriter } from "pbf";
import type { ModelSource } from "../../../driver.js";
import { type Attributes, ELEMENT_TYPES, encodeNode } from "../onnx.js";
import { withContent } from "./content.js";
import { locateWeights } from "./external-weights.js";
import { findHazards, type Hazard } from "./hazards.js";
import { isStandard, NODE_INPUT_FIELD, type Node, readOutline } from "./outline.js";
import type { Span } from "./protobuf.js";
import { fieldsExcept, replaceEntries } from "./splice.js";

// An x86 processor traps when the most negative integer is divided by -1, and ONNX Runtime lets that end the process. So a
// Div or Mod that may do it is given other operands, with which the result wraps. It traps on a divisor of 0 too, which
// the runtime checks for in Div and Mod, but not in STFT.

const FIRST_OPSET_WITH_SIGN = 9;

/** Adds a node, and gives the name of its result. */
type AddNode = (op: string, inputs: string[], attributes?: Attributes) => string;

export interface GuardedModel {
  bytes: Uint8Array;
  /** Of its external weights. */
  folder?: string;
}

/** A copy of the model with its divisions guarded, or undefined if none needs it. Throws for a damaged model. */
export function guardDivisions(source: ModelSource): Promise<GuardedModel | undefined> {
  return withContent(source, async (content) => {
    const model = await readOutline(content);
    const opset = model.opsets?.findLast(isStandard)?.version ?? FIRST_OPSET_WITH_SIGN;
    const replacements = new Map<Span, Uint8Array[]>();
    for (const [node, hazard] of await findHazards(model, content)) {
      if (hazard === "any" && opset < FIRST_OPSET_WITH_SIGN) continue;
      const encoded = new Uint8Array(node.span.end - node.span.start);
      await content.copyTo(encoded, node.span.start);
      replacements.set(node.span, guard(node, encoded, hazard));
    }
    if (replacements.size === 0) return undefined;
    const folder = "path" in source ? await locateWeights(model, source.path, replacements) : undefined;
    return { bytes: await replaceEntries(content, replacements), folder };
  });
}

/** The nodes that take the place of `node`. */
function guard(node: Node, encoded: Uint8Array, hazard: Hazard): Uint8Array[] {
  const nodes: Uint8Array[] = [];
  const add: AddNode = (op, inputs, attributes) => {
    const output = `chipmux/guard_${node.span.start}_${nodes.length}`;
    nodes.push(encodeNode({ op, inputs, output, attributes }));
    return output;
  };
  const operands = [...(node.inputs ?? [])];
  const [a, b, window, frameLength] = operands as [string, string, string, string?];
  if (hazard === "any") operands[1] = divisorOfAnyType(add, a, b);
  else if (hazard !== "frame") operands.splice(0, 2, ...integerOperands(add, node, hazard, a, b));
  else if (frameLength) operands[3] = refusingZero(add, frameLength);
  else operands[2] = add("Reshape", [window, refusingZero(add, add("Shape", [window]))]);
  const inputs = new PbfWriter();
  for (const name of operands) inputs.writeStringField(NODE_INPUT_FIELD, name);
  return [...nodes, Buffer.concat([inputs.finish(), ...fieldsExcept(encoded, NODE_INPUT_FIELD)])];
}

/** a / -1 becomes -a / 1, and a mod -1 becomes a mod 1. No fusion of the runtime's can bring that -1 back. */
function integerOperands(add: AddNode, { op }: Node, dtype: "int32" | "int64", a: string, b: string): string[] {
  const constant = (value: number) => {
    const data = dtype === "int32" ? Int32Array.of(value) : BigInt64Array.of(BigInt(value));
    return add("Constant", [], { value: { dtype, shape: [], data } });
  };
  const isMinusOne = add("Cast", [add("Equal", [b, constant(-1)])], { to: ELEMENT_TYPES[dtype] });
  const sign = add("Sub", [constant(1), add("Add", [isMinusOne, isMinusOne])]);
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

/** The same integers, by way of a Div that fails in good order if one is 0. */
function refusingZero(add: AddNode, integers: string): string {
  return add("Div", [integers, add("Abs", [add("Sign", [integers])])]);
}
