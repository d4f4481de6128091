import type { Model } from "../../onnx/schema.js";

/**
 * Outputs that the runtime can write over inputs, by name. It goes for all of them or none: given the memory of only one,
 * it would clear that before reading it.
 */
export type InPlaceGroup = { input: string; output: string }[];

/** Where `GroupQueryAttention` has its past and present keys, and its values. */
const CACHES = [
  { input: 3, output: 1 },
  { input: 4, output: 2 },
];

/** That operator adds to a cache without copying it, which is safe where nothing else reads the old one. */
export function findInPlaceGroups({ graph: { nodes = [], outputs = [] } = {} }: Model): InPlaceGroup[] {
  if (nodes.some(({ attributes }) => attributes?.some(({ graph }) => graph))) return [];
  const read = [...nodes.flatMap(({ inputs = [] }) => inputs), ...outputs.map(({ name }) => name)];
  return nodes
    .filter(({ op, domain }) => op === "GroupQueryAttention" && domain === "com.microsoft")
    .map((node) =>
      CACHES.map(({ input, output }) => ({ input: node.inputs?.[input] ?? "", output: node.outputs?.[output] ?? "" })),
    )
    .filter((group) => group.every(({ input }) => read.indexOf(input) === read.lastIndexOf(input)));
}
