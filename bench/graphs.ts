import { product, range } from "../src/common/collections.js";
import type { DType } from "../src/compute/array/dtype.js";
import type { OnnxGraph, OnnxNode } from "../src/compute/onnx/encode.js";

function graph(input: [DType, number[]], output: [DType, number[]], nodes: OnnxNode[], weights = {}): OnnxGraph {
  return {
    inputs: [{ name: "x", dtype: input[0], shape: input[1] }],
    outputs: [{ name: "y", dtype: output[0], shape: output[1] }],
    nodes,
    weights,
  };
}

function relu(shape: number[]): OnnxGraph {
  return graph(["float32", shape], ["float32", shape], [{ op: "Relu", inputs: ["x"], output: "y" }]);
}

export const TINY = graph(["float32", [4]], ["float32", [4]], [{ op: "Add", inputs: ["x", "x"], output: "y" }]);
export const RELU_1MB = relu([512, 512]);
export const RELU_5MB = relu([1, 3, 660, 660]);

/** What a camera frame goes through before a detector sees it. */
export const FRAME_5MB = graph(
  ["uint8", [1, 660, 660, 3]],
  ["float32", [1, 3, 660, 660]],
  [
    { op: "Transpose", inputs: ["x"], output: "planes", attributes: { perm: [0, 3, 1, 2] } },
    { op: "Cast", inputs: ["planes"], output: "y", attributes: { to: 1 } },
  ],
);

const LAYERS = 12;
const KERNEL = [64, 64, 3, 3];

export const CONVOLUTIONS = graph(
  ["float32", [1, 64, 80, 80]],
  ["float32", [1, 64, 80, 80]],
  range(LAYERS).map((layer) => ({
    op: "Conv",
    inputs: [layer === 0 ? "x" : `layer${layer - 1}`, "kernel"],
    output: layer === LAYERS - 1 ? "y" : `layer${layer}`,
    attributes: { pads: [1, 1, 1, 1] },
  })),
  { kernel: { dtype: "float32", shape: KERNEL, data: new Float32Array(product(KERNEL)).fill(1 / 576) } },
);
