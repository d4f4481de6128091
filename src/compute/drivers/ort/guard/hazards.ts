import type { Content } from "../../../files/content.js";
import { attributeOf, isStandard } from "../../../onnx/outline.js";
import { ELEMENT_TYPES, type Model, type Node, type Weight } from "../../../onnx/schema.js";
import type { Kind } from "./facts.js";
import { walk } from "./walk.js";

const CHUNK_BYTES = 256 * 1024;
/** A multiple of every element's size, and longer than a varint. */
const OVERLAP_BYTES = 16;
const MINUS_ONE_AS_VARINT = Buffer.from("ffffffffffffffffff01", "hex");

/**
 * `int32`, `int64`: a Div or Mod of that type, whose divisor may be -1.
 * `any`: the same where the type is not known, or differs from one call of a function to another.
 * `frame`: an STFT that divides by the length of its frames, which may be 0.
 * `empty`: an operator that ends the process on some empty inputs.
 * `inexact`, `inexact unsigned`: a Mod of int64 or uint64 with `fmod`, which the runtime computes in doubles.
 */
export type Hazard = "int32" | "int64" | "any" | "frame" | "empty" | "inexact" | "inexact unsigned";

export async function findHazards(model: Model, content: Content): Promise<Map<Node, Hazard>> {
  const hazards = new Map<Node, Hazard>();
  const divisions = new Map<Node, { kinds: Set<Kind | undefined>; divisors: Set<Weight | undefined> }>();
  await walk(model, (node, [, divisor, window, frameLength], [result]) => {
    if (diesOfEmptyInput(node)) hazards.set(node, "empty");
    if (!isStandard(node)) return;
    if (node.op === "Mod" && !usesIntegerDivision(node)) {
      if (result?.kind === "int64") hazards.set(node, "inexact");
      if (result?.kind === "uint64") hazards.set(node, "inexact unsigned");
    }
    if (node.op === "STFT") {
      const lengths = node.inputs?.[3] ? frameLength : node.inputs?.[2] ? window : undefined;
      if (lengths && typeof lengths.origin !== "object") hazards.set(node, "frame");
    }
    if (!divisor || !result || !usesIntegerDivision(node)) return;
    const seen = divisions.get(node) ?? { kinds: new Set(), divisors: new Set() };
    divisions.set(node, seen);
    seen.kinds.add(result.kind);
    const canTrap = result.kind !== "other" && result.kind !== "uint64";
    if (canTrap && divisor.origin !== "sizes") seen.divisors.add(divisor.origin);
  });

  const searched = new Map<Weight, boolean>();
  for (const [node, { kinds, divisors }] of divisions) {
    for (const divisor of divisors) {
      if (divisor && !searched.has(divisor)) searched.set(divisor, await mayHoldMinusOne(divisor, content));
      if (divisor && !searched.get(divisor)) continue;
      const [kind = "any"] = kinds.size === 1 ? kinds : [];
      hazards.set(node, kind as Hazard);
    }
  }
  return hazards;
}

function diesOfEmptyInput(node: Node): boolean {
  if (!isStandard(node)) return node.domain === "com.microsoft" && node.op === "DynamicQuantizeLSTM";
  if (node.op === "Unique") return attributeOf(node, "axis") !== undefined;
  if (node.op !== "ConvTranspose") return node.op === "GRU" || node.op === "LSTM";
  const perAxis = attributeOf(node, "kernel_shape") ?? attributeOf(node, "strides");
  return (perAxis?.integers?.length ?? 3) >= 3;
}

function usesIntegerDivision(node: Node): boolean {
  // With `fmod`, even integers are divided as floats.
  const fmod = attributeOf(node, "fmod");
  return node.op === "Div" || (node.op === "Mod" && (fmod?.integer !== 1 || fmod.reference !== undefined));
}

async function mayHoldMinusOne({ span, raw, elementType, isExternal }: Weight, content: Content): Promise<boolean> {
  if (isExternal) return true;
  const { start, end } = raw ?? span;
  const buffer = new ArrayBuffer(Math.min(CHUNK_BYTES, end - start));
  for (let position = start; position < end; position += CHUNK_BYTES - OVERLAP_BYTES) {
    const chunk = Buffer.from(buffer, 0, Math.min(CHUNK_BYTES, end - position));
    await content.copyTo(chunk, position);
    const found = !raw
      ? chunk.includes(MINUS_ONE_AS_VARINT)
      : elementType === ELEMENT_TYPES.int32
        ? new Int32Array(buffer, 0, chunk.length >> 2).includes(-1)
        : new BigInt64Array(buffer, 0, chunk.length >> 3).includes(-1n);
    if (found) return true;
  }
  return false;
}
