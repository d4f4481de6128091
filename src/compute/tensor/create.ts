import { checkOptionNames } from "../../common/options.js";
import { isPlainObject, parseNumber } from "../array/arguments.js";
import type { DType } from "../array/dtype.js";
import { outOfRange, parseShape } from "../array/shape.js";
import { extentOf } from "../array/strides.js";
import type { Context } from "../device/context.js";
import * as structure from "../operators/structure.js";
import { apply } from "./dispatch.js";
import { dtypeOfScalar } from "./from-data.js";
import { strided } from "./layout.js";
import { parseTensorDType } from "./transfer.js";
import type { DTypeOption } from "./types.js";
import type { View } from "./view.js";

// Makes tensors from a shape or a range.

export function dtypeFrom(context: Context, options: DTypeOption, otherwise: DType): DType {
  checkOptionNames(options, ["dtype"]);
  return parseTensorDType(context.assertOpen(), options.dtype ?? otherwise);
}

export function full(context: Context, shape: unknown, value: unknown, options: DTypeOption): View {
  const sizes = parseShape(shape);
  return apply(structure.fill, [value], [dtypeFrom(context, options, dtypeOfScalar(value)), sizes], context);
}

export function emptyStrided(context: Context, shape: unknown, strides: unknown, options: DTypeOption): View {
  const layout = strided(shape, strides, 0);
  using storage = full(context, [extentOf(layout)], 0, options);
  return storage.with(layout);
}

export function arange(context: Context, args: unknown[]): View {
  const options = isPlainObject(args.at(-1)) ? (args.pop() as DTypeOption) : {};
  const given = args.filter((value) => value !== undefined);
  const bounds = (given.length > 1 ? given : [0, given[0]]).map((value) => parseNumber(value, "a bound or a step"));
  const [start, end, step = 1] = bounds as [number, number, number?];
  const length = Math.ceil((end - start) / step);
  if (!bounds.every(Number.isFinite) || !((end - start) / step >= 0) || step === 0) {
    throw outOfRange(
      `expected a finite step that leads from ${start} to ${end}, but got ${step}`,
      "Check the step's sign.",
    );
  }
  const dtype = dtypeFrom(context, options, bounds.every(Number.isInteger) ? "int64" : "float32");
  return apply(structure.arange, [start, step], [dtype, parseShape([Math.abs(length)])], context);
}
