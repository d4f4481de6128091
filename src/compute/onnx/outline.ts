import type { ModelMetadata } from "../array/values.js";
import type { Content } from "../files/content.js";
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

export function metadataOf({
  producer,
  producerVersion,
  description = "",
  version = 0,
  properties = [],
}: Model): ModelMetadata {
  return {
    producer: [producer, producerVersion].filter(Boolean).join(" "),
    description,
    version,
    properties: Object.fromEntries(properties.map(({ key = "", value = "" }) => [key, value])),
  };
}
