import { PbfWriter } from "pbf";
import type { ModelSource } from "../../../driver.js";
import { type Attributes, ELEMENT_TYPES, encodeNode } from "../onnx.js";
import { withContent } from "./content.js";
import { locateWeights } from "./external-weights.js";
import { type DividedType, findHazards } from "./hazards.js";
import { isStandard, NODE_INPUT_FIELD, type Node, readOutline } from "./outline.js";
import type { Span } from "./protobuf.js";
import { fieldsExcept, replaceEntries } from "./splice.js";

// An x86 processor traps when the most negative integer is divided by -1, and ONNX Runtime lets that end the process. So a
// Div or Mod that may do it is given other operands, with which the result wraps.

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
    for (const [node, type] of await findHazards(model, content)) {
      if (type === "any" && opset < FIRST_OPSET_WITH_SIGN) continue;
      const encoded = new Uint8Array(node.span.end - node.span.start);
      await content.copyTo(encoded, node.span.start);
      replacements.set(node.span, guard(node, encoded, type));
    }
    if (replacements.size === 0) return undefined;
    const folder = "path" in source ? await locateWeights(model, source.path, replacements) : undefined;
    return { bytes: await replaceEntries(content, replacements), folder };
  });
}

/** The nodes that take the place of `node`. */
function guard(node: Node, encoded: Uint8Array, type: DividedType): Uint8Array[] {
  const nodes: Uint8Array[] = [];
  const add: AddNode = (op, inputs, attributes) => {
    const output = `chipmux/guard_${node.span.start}_${nodes.length}`;
    nodes.push(encodeNode({ op, inputs, output, attributes }));
    return output;
  };
  const [a, b, ...surplus] = node.inputs as [string, string, ...string[]];
  const operands = type === "any" ? [a, divisorOfAnyType(add, a, b)] : integerOperands(add, node, type, a, b);
  const inputs = new PbfWriter();
  for (const name of [...operands, ...surplus]) inputs.writeStringField(NODE_INPUT_FIELD, name);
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
