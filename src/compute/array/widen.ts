import { range } from "../../common/collections.js";
import { type HalfDType, halfValue } from "./halves.js";
import { newArray } from "./memory.js";
import { specOf } from "./shape.js";

/** The value of every pattern of bits, since working one out takes far longer than looking it up. */
const tables: Partial<Record<HalfDType, Float32Array>> = {};

export function widenHalves(bits: Uint16Array, dtype: HalfDType): Float32Array {
  tables[dtype] ??= Float32Array.from(range(2 ** 16), (each) => halfValue(each, dtype));
  const table = tables[dtype];
  const values = newArray(specOf("float32", [bits.length])) as Float32Array;
  for (let index = 0; index < bits.length; index++) values[index] = table[bits[index] as number] as number;
  return values;
}
