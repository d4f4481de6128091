import type { Definition } from "../definition.js";
import { ATTENDING } from "./attention.js";
import { CONTAINERS } from "./containers.js";
import { CONTROL } from "./control.js";
import { ELEMENTWISE } from "./elementwise.js";
import { INDEXING } from "./indexing.js";
import { MATRICES } from "./matrices.js";
import { MICROSOFT } from "./microsoft.js";
import { NORMALIZATION } from "./normalization.js";
import { ORDERING } from "./ordering.js";
import { QUANTIZATION } from "./quantization.js";
import { RANDOM } from "./random.js";
import { RECURRENCES } from "./recurrent.js";
import { REDUCTIONS } from "./reductions.js";
import { RESIZING } from "./resize.js";
import { SAMPLING } from "./sampling.js";
import { SHAPES } from "./shapes.js";
import { SIGNALS } from "./signals.js";
import { WINDOWS } from "./windows.js";

/** That of ONNX 1.24. A later one may give an operator another meaning. */
export const NEWEST_OPSET = 29;

const STANDARD = [
  ATTENDING,
  CONTAINERS,
  CONTROL,
  ELEMENTWISE,
  INDEXING,
  MATRICES,
  NORMALIZATION,
  ORDERING,
  QUANTIZATION,
  RANDOM,
  RECURRENCES,
  REDUCTIONS,
  RESIZING,
  SAMPLING,
  SHAPES,
  SIGNALS,
  WINDOWS,
];

/** By name, after its domain unless that is the standard's. */
export const DEFINITIONS: ReadonlyMap<string, Definition> = new Map([
  ...STANDARD.flatMap((group) => Object.entries(group)),
  ...Object.entries(MICROSOFT).map(([name, definition]) => [`com.microsoft.${name}`, definition] as const),
]);
