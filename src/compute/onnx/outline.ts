import type { Content } from "./content.js";
import { readMessage } from "./protobuf.js";
import { type Attribute, type Model, type Node, ONNX } from "./schema.js";

/** The structure of a model, without the elements of its weights. */
export function readOutline(content: Content): Promise<Model> {
  return readMessage(content, ONNX, "Model");
}

export function isStandard({ domain }: { domain?: string }): boolean {
  return !domain || domain === "ai.onnx";
}

export function attributeOf({ attributes }: Node, name: string): Attribute | undefined {
  return attributes?.findLast((attribute) => attribute.name === name);
}
