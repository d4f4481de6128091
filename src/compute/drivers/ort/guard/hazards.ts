import type { Content } from "../../../files/content.js";
import { attributeOf, isStandard } from "../../../onnx/outline.js";
import { ELEMENT_TYPES, type Model, type Node, type Weight } from "../../../onnx/schema.js";
import type { Facts, Kind } from "./facts.js";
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

/** What has been seen of an integer Div or Mod. One in a function is seen once for each call. */
interface Division {
  kinds: Set<Kind | undefined>;
  /** The constants that a divisor which could trap comes from. Undefined stands for one that is not constant. */
  divisors: Set<Weight | undefined>;
}

export async function findHazards(model: Model, content: Content): Promise<Map<Node, Hazard>> {
  const hazards = new Map<Node, Hazard>();
  const divisions = new Map<Node, Division>();
  await walk(model, (node, inputs, [result]) => {
    const hazard = evidentHazard(node, inputs, result);
    if (hazard) hazards.set(node, hazard);
    const [, divisor] = inputs;
    if (divisor && result && isStandard(node) && usesIntegerDivision(node))
      noteDivision(divisions, node, divisor, result);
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

/** A hazard that shows without reading any weight. */
function evidentHazard(node: Node, [, , window, frameLength]: Facts[], result: Facts | undefined): Hazard | undefined {
  if (diesOfEmptyInput(node)) return "empty";
  if (!isStandard(node)) return undefined;
  if (node.op === "Mod" && !usesIntegerDivision(node)) {
    if (result?.kind === "int64") return "inexact";
    if (result?.kind === "uint64") return "inexact unsigned";
  }
  if (node.op !== "STFT") return undefined;
  const lengths = node.inputs?.[3] ? frameLength : node.inputs?.[2] ? window : undefined;
  return lengths && typeof lengths.origin !== "object" ? "frame" : undefined;
}

function noteDivision(divisions: Map<Node, Division>, node: Node, divisor: Facts, { kind }: Facts): void {
  const seen = divisions.get(node) ?? { kinds: new Set(), divisors: new Set() };
  divisions.set(node, seen);
  seen.kinds.add(kind);
  const canTrap = kind !== "other" && kind !== "uint64";
  if (canTrap && divisor.origin !== "sizes") seen.divisors.add(divisor.origin);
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
