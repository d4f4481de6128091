import { product } from "../../../common/collections.js";
import { koffi } from "../../../host/native.js";
import { byteLengthOf } from "../../array/dtype.js";
import type { Shape, Spec } from "../../array/shape.js";
import { addressOf, type Field } from "./api/struct.js";
import type { Layout } from "./layout.js";

/** Integers, so that every bit of a NaN survives. */
const ARRAYS_BY_WIDTH = { 1: Uint8Array, 2: Uint16Array, 4: Uint32Array, 8: BigUint64Array };

/** Copies an array that is not empty from one untiled layout into another, in host memory. */
export function rearrange({ dtype, shape, size }: Spec, source: Field, from: Layout, target: Field, to: Layout): void {
  const width = byteLengthOf(dtype, 1) as keyof typeof ARRAYS_BY_WIDTH;
  const elementsAt = (memory: Field): Record<number, number | bigint> =>
    new ARRAYS_BY_WIDTH[width](koffi().view(typeof memory === "object" ? addressOf(memory) : memory, size * width));
  const [input, output] = [elementsAt(source), elementsAt(target)];
  const axes = to.minorToMajor.map((axis) => ({ length: shape[axis] as number, stride: strideOf(axis, shape, from) }));
  let written = 0;
  const copyAlong = (depth: number, start: number) => {
    const { length, stride } = axes[depth] ?? { length: 1, stride: 0 };
    for (let index = 0, at = start; index < length; index++, at += stride) {
      if (depth > 0) copyAlong(depth - 1, at);
      else output[written++] = input[at] as number | bigint;
    }
  };
  copyAlong(axes.length - 1, 0);
}

function strideOf(axis: number, shape: Shape, { minorToMajor }: Layout): number {
  return product(minorToMajor.slice(0, minorToMajor.indexOf(axis)).map((inner) => shape[inner] as number));
}
