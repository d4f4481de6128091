import { resolve } from "node:path";

type Shapes = number[][];

/** A model for test/stand-ins/qb. The real format is closed. */
export interface StandInModel {
  /** `none` gives its inputs back at once. */
  operation: "polynomial" | "sumAndDifference" | "classifier" | "none";
  variants: { inputs: Shapes; outputs: Shapes }[];
  devices: string[];
  modes: ("Single" | "Multi" | "Global4" | "Global8")[];
  inputDType: "Float32" | "Uint8";
  inputScale: number[];
  outputScale: number[];
  /** A classifier's scores are the mean of each channel times this matrix. */
  weights?: number[][];
  /** The status with which every run fails. */
  fault?: string;
  /** How long a run takes its cores, and then how many runs must be on the cores at once for it to end. */
  seconds?: number;
  meeting?: number;
  offloads?: true;
}

/** Puts the stand-in beneath the `qbruntime` package. */
export const QB_STAND_IN = { PYTHONPATH: resolve("test/stand-ins/qb"), PYTHONDONTWRITEBYTECODE: "1" };

export function sameShapes(...shapes: Shapes): StandInModel["variants"] {
  return shapes.map((shape) => ({ inputs: [shape], outputs: [shape] }));
}

/** By default x * x + x on float32[1,2,3], which is exact for halves from -5 to 5. */
export function mxq(changes: Partial<StandInModel> = {}): Buffer {
  const model: StandInModel = {
    operation: "polynomial",
    variants: sameShapes([1, 2, 3]),
    devices: ["aries-rb", "regulus-rb", "regulus-rb-usb"],
    modes: ["Single"],
    inputDType: "Float32",
    inputScale: [2],
    outputScale: [0.25],
    ...changes,
  };
  return Buffer.from(JSON.stringify(model));
}
