import type { ModelSource } from "../../../driver.js";
import { bytesAt, withContent } from "../../../files/content.js";
import { isStandard, readOutline } from "../../../onnx/outline.js";
import type { Span } from "../../../onnx/protobuf.js";
import type { Model } from "../../../onnx/schema.js";
import { locateWeights, sizeOfExternalWeights } from "./external-weights.js";
import { findHazards } from "./hazards.js";
import { guard } from "./rewrite.js";
import { replaceEntries } from "./splice.js";

// A few of ONNX Runtime's kernels end the process on inputs that any request could bring: an x86 processor traps when the
// most negative integer is divided by -1, for one. The nodes that could meet such an input are rewritten before loading.

const FIRST_OPSET_WITH_SIGN = 9;

export interface GuardedModel {
  bytes: Uint8Array;
  /** Of its external weights. */
  folder?: string;
}

export interface Examined {
  /** A copy of the model with its hazards guarded. Absent if it has none. */
  guarded?: GuardedModel;
  externalBytes: number;
  outline: Model;
}

/** Throws for a damaged model. */
export function guardModel(source: ModelSource): Promise<Examined> {
  return withContent(source, async (content) => {
    const model = await readOutline(content);
    const opset = model.opsets?.findLast(isStandard)?.version ?? FIRST_OPSET_WITH_SIGN;
    const replacements = new Map<Span, Uint8Array[]>();
    for (const [node, hazard] of await findHazards(model, content)) {
      if (hazard === "any" && opset < FIRST_OPSET_WITH_SIGN) continue;
      replacements.set(node.span, guard(node, await bytesAt(content, node.span), hazard));
    }
    const externalBytes = "path" in source ? await sizeOfExternalWeights(model, source.path) : 0;
    if (replacements.size === 0) return { externalBytes, outline: model };
    const folder = "path" in source ? await locateWeights(model, source.path, replacements) : undefined;
    return { guarded: { bytes: await replaceEntries(content, replacements), folder }, externalBytes, outline: model };
  });
}
