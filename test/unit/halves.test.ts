import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { range } from "../../src/common/collections.js";
import { halfBits, halfValue } from "../../src/compute/array/halves.js";
import { Accelerator } from "../../src/index.js";

// ONNX Runtime's casts are the reference.

const device = new Accelerator("cpu:0");

describe.each(["float16", "bfloat16"] as const)("%s", (dtype) => {
  const patterns = Uint16Array.from(range(2 ** 16));
  const values = Array.from(device.tensor(patterns, { dtype }).to("float32").dataSync<"float32">());

  test("every pattern of bits has the runtime's value", () => {
    expect(values.filter((value, bits) => !Object.is(halfValue(bits, dtype), value))).toEqual([]);
  });

  test("numbers round as in the runtime, those halfway between two as well", () => {
    const halfway = values.map((value, bits) => (value + (values[bits + 1] ?? 0)) / 2);
    const any = fc.sample(fc.float(), { seed: 1, numRuns: 5000 });
    const numbers = Float32Array.from([...values, ...halfway, ...any, 65519, 65520, 3.4e38]);
    const rounded = device.tensor(numbers, { dtype }).to("float32").dataSync();
    expect(numbers.filter((number, index) => !Object.is(values[halfBits(number, dtype)], rounded[index]))).toHaveLength(
      0,
    );
  });
});
