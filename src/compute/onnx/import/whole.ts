import { range } from "../../../common/collections.js";
import { ChipmuxError } from "../../../common/errors.js";
import type { ValueInfo } from "../../array/values.js";
import type { ModelSource } from "../../driver.js";
import { withContent } from "../../files/content.js";
import { type Graph, graphOf } from "../../graph/node.js";
import { refusal } from "./model.js";
import { readNetwork } from "./network.js";
import { type SlottedArray, StageCutter } from "./stage-cutter.js";

export interface WholeModel {
  /** Its inputs are the model's and its weights. */
  graph: Graph;
  inputs: ValueInfo[];
  outputs: ValueInfo[];
}

/**
 * A model as one graph, with no device and without reading its large weights.
 * @param fixShapes Gives the model's inputs a size for every dimension.
 */
export async function importWhole(
  source: ModelSource,
  fixShapes: (inputs: ValueInfo[]) => ValueInfo[],
): Promise<WholeModel> {
  const network = await withContent(source, (content) => readNetwork(content, source)).catch((error) => {
    throw refusal(source.name, error);
  });
  const inputs = fixShapes(network.inputs);
  // After the weights and the random state.
  const firstSlot = network.weights.length + 1;
  const { graph = graphOf([]), outputs } = new StageCutter(network, {
    inputs: inputs.map(({ dtype, shape }, index) => ({
      dtype,
      shape,
      slot: shape.includes(0) ? undefined : firstSlot + index,
    })),
    slotCount: firstSlot + inputs.length,
    donated: [],
    outputs: range(network.outputs.length),
  }).next();
  if (!outputs) {
    const message = `a shape in ${source.name} depends on the values of a run, so it cannot be compiled beforehand`;
    throw new ChipmuxError("UNSUPPORTED", message, "Launch it on the TPU, where it is compiled in stages.");
  }
  const described = network.outputs.map((info, index) => {
    const { shape } = (outputs[index] ?? {}) as Partial<SlottedArray>;
    return shape ? { name: info.name, dtype: info.dtype, shape } : info;
  });
  return { graph, inputs, outputs: described };
}
