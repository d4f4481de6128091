import { range } from "../../src/common/collections.js";
import { encodeOnnx, type OnnxValue } from "../../src/compute/onnx/encode.js";
import { type Accelerator, type DType, type LaunchOptions, Model } from "../../src/index.js";

const floats = (name: string, ...shape: (number | string)[]): OnnxValue => ({ name, dtype: "float32", shape });
const SLOW_STEPS = 400;

export const MODELS = {
  /** y = 2x */
  double: encodeOnnx({
    inputs: [floats("x", 4)],
    outputs: [floats("y", 4)],
    nodes: [{ op: "Add", inputs: ["x", "x"], output: "y" }],
  }),
  sumAndDifference: encodeOnnx({
    inputs: [floats("a", "batch", 2), floats("b", 2)],
    outputs: [floats("sum", "batch", 2), floats("../the difference\x1b[2J", "batch", 2)],
    nodes: [
      { op: "Add", inputs: ["a", "b"], output: "sum" },
      { op: "Sub", inputs: ["a", "b"], output: "../the difference\x1b[2J" },
    ],
  }),
  transpose: encodeOnnx({
    inputs: [{ name: "x", dtype: "int64", shape: ["rows", "columns"] }],
    outputs: [{ name: "y", dtype: "int64", shape: ["columns", "rows"] }],
    nodes: [{ op: "Transpose", inputs: ["x"], output: "y" }],
  }),
  /** Its input is also an output. */
  passThrough: encodeOnnx({
    inputs: [floats("x", 4)],
    outputs: [floats("x", 4), floats("y", 4)],
    nodes: [{ op: "Neg", inputs: ["x"], output: "y" }],
  }),
  /** It declares four results, but gives as many as the mask picks. */
  misdeclared: encodeOnnx({
    inputs: [floats("x", 4), { name: "mask", dtype: "bool", shape: [4] }],
    outputs: [floats("y", 4)],
    nodes: [{ op: "Compress", inputs: ["x", "mask"], output: "y" }],
  }),
  lookUp: encodeOnnx({
    inputs: [
      { name: "words", dtype: "string", shape: ["n"] },
      { name: "index", dtype: "int32", shape: [1] },
    ],
    outputs: [{ name: "word", dtype: "string", shape: [1] }],
    nodes: [{ op: "Gather", inputs: ["words", "index"], output: "word" }],
  }),
  /** x to the power 401, one product at a time: most of a second for each 512 rows. */
  slow: encodeOnnx({
    inputs: [floats("p0", "n", "n")],
    outputs: [floats(`p${SLOW_STEPS}`, "n", "n")],
    nodes: range(SLOW_STEPS).map((step) => ({ op: "MatMul", inputs: [`p${step}`, "p0"], output: `p${step + 1}` })),
  }),
};

/** Gives each input back, as `NAME_out`. Without a shape, it takes any. */
export function identity(dtypes: Record<string, DType>, shape?: OnnxValue["shape"]): Uint8Array {
  const inputs = Object.entries(dtypes).map(([name, dtype]) => ({ name, dtype, shape }));
  return encodeOnnx({
    inputs,
    outputs: inputs.map((input) => ({ ...input, name: `${input.name}_out` })),
    nodes: inputs.map(({ name }) => ({ op: "Identity", inputs: [name], output: `${name}_out` })),
  });
}

export async function launch(device: Accelerator, name: keyof typeof MODELS, options?: LaunchOptions): Promise<Model> {
  const model = await Model.load(MODELS[name]);
  await model.launch(device, options);
  return model;
}
