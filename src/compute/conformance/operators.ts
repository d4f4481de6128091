import { deepStrictEqual, ok } from "node:assert";
import { Findings } from "../../common/conformance.js";
import { ChipmuxError, messageOf } from "../../common/errors.js";
import type { Accelerator } from "../accelerator.js";
import type { DType } from "../array/dtype.js";
import { jit } from "../tensor/jit.js";
import { scope } from "../tensor/scope.js";
import type { Tensor } from "../tensor/tensor.js";
import { type Operands, SAMPLES, type Sample, sampleOperands, UNTRACEABLE } from "./samples.js";

const TOLERANCES: Partial<Record<DType, number>> = { float64: 1e-9, float32: 1e-4, float16: 1e-2, bfloat16: 5e-2 };

export interface Values {
  dtype: DType;
  shape: readonly number[];
  elements: number[];
}

export function valuesOf(tensor: Tensor): Values {
  using flat = tensor.flatten();
  return { dtype: tensor.dtype, shape: tensor.shape, elements: flat.tolist<number[]>().map(Number) };
}

export function assertClose(actual: Values, expected: Values): void {
  deepStrictEqual([actual.dtype, actual.shape], [expected.dtype, expected.shape]);
  const tolerance = TOLERANCES[expected.dtype] ?? 0;
  const isClose = (wanted: number, index: number) => {
    const got = actual.elements[index] as number;
    return (
      Object.is(got, wanted) ||
      (Number.isFinite(wanted) && Math.abs(got - wanted) <= tolerance * (1 + Math.abs(wanted)))
    );
  };
  ok(expected.elements.every(isClose), `it gave ${actual.elements} instead of ${expected.elements}`);
}

/** Undefined if the device refuses the pair. */
function attempt(device: Accelerator, sample: Sample, dtype: DType): Values[] | undefined {
  try {
    return scope(() => [sample(...sampleOperands(device, dtype))].flat().map(valuesOf));
  } catch (error) {
    if (error instanceof ChipmuxError && error.code === "UNSUPPORTED") return undefined;
    throw error;
  }
}

/** For each operator, the dtypes in which the device computes it. */
export function supportedOperators(device: Accelerator): Record<string, DType[]> {
  const { tensorDTypes } = device.capabilities;
  const entries = Object.entries(SAMPLES).map(([name, sample]) => [
    name,
    tensorDTypes.filter((dtype) => attempt(device, sample, dtype)),
  ]);
  return Object.fromEntries(entries);
}

/** Holds every operator that the reference has against its eager results. A device must compute at least one. */
export function checkOperators(device: Accelerator, reference: Accelerator, dtype: DType): Findings {
  const [problems, refused]: [string[], string[]] = [[], []];
  let computed = 0;
  for (const [name, sample] of Object.entries(SAMPLES)) {
    const expected = attempt(reference, sample, dtype);
    if (!expected) continue;
    using traced = jit<Operands, ReturnType<Sample>>(sample);
    try {
      const outcomes = (UNTRACEABLE.includes(name) ? [sample] : [sample, traced]).map((form) =>
        attempt(device, form, dtype),
      );
      for (const actual of outcomes) {
        for (const [index, values] of actual?.entries() ?? []) assertClose(values, expected[index] as Values);
      }
      if (outcomes.includes(undefined)) refused.push(name);
      else computed++;
    } catch (error) {
      problems.push(`${name}: ${messageOf(error)}`);
    }
  }
  if (computed === 0 && problems.length === 0) problems.push("it has refused every one");
  return new Findings({
    ...(problems.length > 0 && { problem: problems.join("; ") }),
    ...(refused.length > 0 && { refused }),
  });
}
