import { usageError } from "../../common/errors.js";
import { listChoices } from "../../common/text.js";
import { describe } from "../array/describe.js";
import { arrayLength, type TypedArray } from "../array/dtype.js";
import { newHostArray } from "../array/memory.js";
import { type Shape, sameShape, shapeMismatch, specOf } from "../array/shape.js";
import { contiguousLayout } from "../array/strides.js";
import { dimensionNamesOf, type HostArray, type ValueInfo } from "../array/values.js";
import type { LoadedModel } from "../driver.js";
import * as structure from "../operators/structure.js";
import { apply } from "../tensor/dispatch.js";
import { View } from "../tensor/view.js";
import type { Input } from "./arguments.js";

/** The sizes that each named dimension is padded to. */
export type Buckets = Readonly<Record<string, readonly number[]>>;

/** A checked copy, with each list in order. */
export function parseBuckets(given: unknown): Buckets | undefined {
  if (given === undefined) return undefined;
  const isSize = (size: unknown) => Number.isSafeInteger(size) && (size as number) > 0;
  const entries = typeof given === "object" && given !== null && !Array.isArray(given) ? Object.entries(given) : [];
  if (
    entries.length > 0 &&
    entries.every(([, sizes]) => Array.isArray(sizes) && sizes.length > 0 && Array.from(sizes).every(isSize))
  )
    return Object.fromEntries(entries.map(([name, sizes]) => [name, (sizes as number[]).toSorted((a, b) => a - b)]));
  const message = `expected buckets to have a list of sizes for each of some dimensions, but got ${describe(given)}`;
  throw usageError(message, "Write it as { sequence_length: [32, 128, 512] }.");
}

function allInputsOf({ inputs, overridableInputs = [] }: LoadedModel): ValueInfo[] {
  return [...inputs, ...overridableInputs];
}

export function checkBuckets(buckets: Buckets, model: LoadedModel): void {
  const [inputs, { outputs }] = [allInputsOf(model), model];
  const known = dimensionNamesOf(inputs);
  const unknown = Object.keys(buckets).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    const fix = known.length > 0 ? `Use ${listChoices(known)}.` : "Leave out buckets.";
    throw usageError(`the model's inputs have no dynamic dimension ${describe(unknown)}`, fix);
  }
  const isPlain = ({ dtype, container, optional }: ValueInfo) =>
    dtype !== "string" && arrayLength(dtype, 8) === 8 && !container && !optional;
  const misfit = [...inputs, ...outputs].find(
    (info) => !isPlain(info) && info.dimNames?.some((name) => Object.hasOwn(buckets, name)),
  );
  if (misfit)
    throw usageError(`"${misfit.name}" is no plain array of numbers, and cannot be padded`, "Leave out buckets.");
}

/** One call's inputs with zeros added up to the next bucket, and the way back for its outputs. */
export class Padded implements Disposable {
  readonly inputs: Input[];
  readonly #sizes = new Map<string | undefined, { given: number; padded: number }>();
  /** Of the inputs' dynamic dimensions. */
  readonly #names: Set<string | undefined>;
  readonly #made: View[] = [];

  constructor(buckets: Buckets, model: LoadedModel, inputs: readonly Input[]) {
    const infos = allInputsOf(model);
    this.#names = new Set(dimensionNamesOf(infos));
    const shapes = inputs.map((input, index) => {
      const { dimNames = [] } = infos[index] ?? {};
      if (input === null || !dimNames.some((name) => Object.hasOwn(buckets, name))) return undefined;
      return shapeOf(input).map((size, axis) => this.#paddedSize(buckets, dimNames[axis] as string, size));
    });
    this.inputs = inputs.map((input, index) => {
      const shape = shapes[index];
      if (!shape || sameShape(shape, shapeOf(input))) return input;
      if (!(input instanceof View)) return withShape(input as HostArray, shape);
      return this.#made[this.#made.push(apply(structure.padTo, [input], shape)) - 1] as View;
    });
  }

  /** Throws if an output looks padded on an axis that the model has not named. Cutting it or leaving it could be wrong. */
  check(output: Input, { name, shape, dimNames, anyRank }: ValueInfo): void {
    if (!(output instanceof View || (output && "shape" in output))) return;
    const isPadding = (size: number) =>
      [...this.#sizes.values()].some(({ given, padded }) => size === padded && given < padded);
    const isUnnamed = (axis: number) => anyRank || (shape[axis] === -1 && !this.#names.has(dimNames?.[axis]));
    const axis = shapeOf(output).findIndex((size, each) => isUnnamed(each) && isPadding(size));
    if (axis < 0) return;
    const message = `axis ${axis} of output "${name}" has the size of a bucket, but not the name of an input's dimension`;
    throw shapeMismatch(message, "Export the model with that name or a fixed size there, or pad the inputs yourself.");
  }

  /** Cuts the padding off an output. A view is used up. */
  cut<Output extends Input>(output: Output, { dimNames }: ValueInfo): Output {
    if (!dimNames?.some((name) => this.#sizes.has(name))) return output;
    const shape = shapeOf(output).map((size, axis) => {
      const sizes = this.#sizes.get(dimNames[axis]);
      return size === sizes?.padded ? sizes.given : size;
    });
    if (sameShape(shape, shapeOf(output))) return output;
    if (!(output instanceof View)) return withShape(output as HostArray, shape) as Output;
    using whole = output;
    return whole.with({ ...whole.layout, shape }) as Output;
  }

  [Symbol.dispose](): void {
    for (const view of this.#made) view.dispose();
  }

  /** Beyond the largest bucket come its multiples. */
  #paddedSize(buckets: Buckets, name: string, given: number): number {
    if (!Object.hasOwn(buckets, name)) return given;
    const [sizes, earlier = given] = [buckets[name] as number[], this.#sizes.get(name)?.given];
    if (earlier !== given)
      throw shapeMismatch(`expected one size for ${name}, but got ${earlier} and ${given}`, "See model.inputs.");
    const largest = sizes.at(-1) as number;
    const padded = sizes.find((size) => size >= given) ?? Math.ceil(given / largest) * largest;
    this.#sizes.set(name, { given, padded });
    return padded;
  }
}

function shapeOf(value: Input): Shape {
  return value instanceof View ? value.spec.shape : (value as HostArray).shape;
}

/** The elements that both shapes have, and zeros. */
function withShape(source: HostArray, shape: Shape): HostArray {
  const target = newHostArray(specOf(source.dtype, shape));
  const [from, to] = [contiguousLayout(source.shape).strides, contiguousLayout(shape).strides];
  const lastChanged = shape.findLastIndex((size, axis) => size !== source.shape[axis]);
  const copy = (axis: number, start: number, place: number) => {
    const [count, stride] = [Math.min(shape[axis] as number, source.shape[axis] as number), from[axis] as number];
    if (axis === lastChanged)
      (target.data as Uint8Array).set(
        (source.data as TypedArray).subarray(start, start + count * stride) as Uint8Array,
        place,
      );
    else
      for (let index = 0; index < count; index++)
        copy(axis + 1, start + index * stride, place + index * (to[axis] as number));
  };
  if (target.data.length > 0) copy(0, 0, 0);
  return { ...target, shape };
}
