import { range } from "../src/common/collections.js";
import { encodeOnnx } from "../src/compute/onnx/encode.js";
import { Accelerator, Model } from "../src/index.js";

// A real convolutional model, small enough to need no download: Sobel's edge filters, from uint8 pixels to float32.

const [HEIGHT, WIDTH] = [15, 56];
const SHADES = " .:+#";
const SOBEL = Float32Array.of(-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1);

const onnx = encodeOnnx({
  inputs: [{ name: "image", dtype: "uint8", shape: [1, 1, HEIGHT, WIDTH] }],
  outputs: [{ name: "edges", dtype: "float32", shape: [1, 1, HEIGHT, WIDTH] }],
  nodes: [
    { op: "Cast", inputs: ["image"], output: "pixels", attributes: { to: 1 } },
    { op: "Conv", inputs: ["pixels", "filters"], output: "gradients", attributes: { pads: [1, 1, 1, 1] } },
    { op: "ReduceL2", inputs: ["gradients", "channels"], output: "edges" },
  ],
  weights: {
    filters: { dtype: "float32", shape: [2, 1, 3, 3], data: SOBEL },
    channels: { dtype: "int64", shape: [1], data: BigInt64Array.of(1n) },
  },
});

using device = new Accelerator("cpu:0");
using model = await Model.load(onnx);
await model.launch(device);
using image = device.allocatePinnedMemory([1, 1, HEIGHT, WIDTH], "uint8");
using edges = device.allocatePinnedMemory([1, 1, HEIGHT, WIDTH], "float32");

const isInDisc = (x: number, y: number) => Math.hypot((x - 14) / 2, y - 7) < 5.5;
const isInSquare = (x: number, y: number) => Math.abs(x - 42) < 10 && Math.abs(y - 7) < 5;
for (const y of range(HEIGHT)) {
  for (const x of range(WIDTH)) image.data[y * WIDTH + x] = isInDisc(x, y) || isInSquare(x, y) ? 255 : 0;
}

await model.inferPinnedMemory([image], [edges]);

const strongest = Math.max(...edges.data);
const shadeOf = (strength: number) => SHADES[Math.round((strength / strongest) * (SHADES.length - 1))];
console.log(
  `This job leased ${process.env.CHIPMUX_DEVICES}. ${device.capabilities.runtime} finds the edges of a disc and a square:`,
);
for (const y of range(HEIGHT))
  console.log(
    Array.from(edges.data.subarray(y * WIDTH, (y + 1) * WIDTH), shadeOf)
      .join("")
      .trimEnd(),
  );
console.log(
  `It worked in pinned memory that is ${image.access} and ${image.locked ? "locked" : "not locked"}, with no copy.`,
);
