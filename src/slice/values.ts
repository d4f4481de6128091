import { deserialize, serialize } from "node:v8";

/** Takes whatever `structuredClone` does. Both ends run the same Node, since the client ships its own. */
export function packValue(value: unknown): string {
  return serialize(value).toString("base64");
}

export function unpackValue(packed: string): unknown {
  return deserialize(Buffer.from(packed, "base64"));
}
