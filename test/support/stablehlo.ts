import type { DType } from "../../src/compute/array/dtype.js";
import { specOf } from "../../src/compute/array/shape.js";
import { supportedOperators } from "../../src/compute/conformance/operators.js";
import { type Operands, SAMPLES, sampleOperands, UNTRACEABLE } from "../../src/compute/conformance/samples.js";
import { WRITE, windowOf } from "../../src/compute/drivers/pjrt/helpers.js";
import * as g from "../../src/compute/graph/build.js";
import type { Node } from "../../src/compute/graph/node.js";
import { record } from "../../src/compute/tensor/recording.js";
import { Accelerator } from "../../src/index.js";
import { casesOf, Dice, PRIMITIVES } from "./primitives.js";

const cpu = new Accelerator("cpu:0");
const supported = supportedOperators(cpu);

/** By name: the results of every operator, of the primitives that none uses, and of the PJRT driver's own programs. */
export function everyComputation(dtype: DType): Record<string, Node[]> {
  const operators = Object.entries(SAMPLES)
    .filter(([name]) => supported[name]?.includes(dtype) && !UNTRACEABLE.includes(name))
    .map(([name, sample]) => [name, record<Operands>(sample, sampleOperands(cpu, dtype)).results]);
  const dice = new Dice(1);
  const primitives = Object.keys(PRIMITIVES).map((name) => [
    name,
    casesOf(name, dice, [dtype, dtype, dtype]).map(([node]) => node),
  ]);
  const [whole, part, offset] = [g.input(dtype, [4, 3]), g.input(dtype, [3]), g.input("int64", [])];
  return {
    ...Object.fromEntries([...operators, ...primitives].filter(([, results]) => results?.length)),
    maskedSelect: [g.compress(g.input(dtype, [6]), g.input("bool", [6]), 3)],
    helpers: [windowOf(specOf(dtype, [3])).compute(whole, offset), WRITE.compute(whole, part, offset)],
  };
}
