export const CORE_MODES = ["auto", "single", "multi", "global4", "global8"] as const;
export type CoreMode = (typeof CORE_MODES)[number];

/** How to launch a `.mxq` model. */
export interface NpuOptions {
  /** One that the model was compiled for. The default, `auto`, reads it from the file. */
  coreMode?: CoreMode;
  /** The cores, from 0 to 7, for the mode `single`, which this implies. The default is all. */
  cores?: readonly number[];
  /** The clusters, 0 and 1, for the modes `multi` and `global4`. The default is both. */
  clusters?: readonly number[];
  /** The order of the dimensions of every input and output. The default is `hwc`. */
  layout?: "hwc" | "chw";
  /** With `int8`, the caller quantizes the inputs. The default is the dtype that the model was compiled to take. */
  inputDType?: "float32" | "uint8" | "int8";
  /** `int8`, which needs int8 inputs, leaves the outputs quantized. The default is `float32`. */
  outputDType?: "float32" | "int8";
}

/** Where on an NPU a model runs. */
export interface Placement {
  coreMode: string;
  cores: number[];
}
