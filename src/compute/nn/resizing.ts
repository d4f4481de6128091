import { usageError } from "../../common/errors.js";
import { byName, parseBetween, parseChoice, parseFlag, parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { isScalar, type ScalarValue } from "../array/scalar.js";
import { misfit } from "../graph/axes.js";
import * as layers from "../operators/resizing.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Arguments, Index } from "../tensor/types.js";
import { type PerAxis, perAxis, required, run, wholePerAxis } from "./call.js";

export interface PadOptions {
  mode?: "constant" | "reflect" | "replicate" | "circular";
  value?: ScalarValue;
}

/** @param amounts Before and after the last dimension, then the one before it, and so on. A negative one cuts. */
export function pad(
  input: Tensor,
  amounts: readonly Index[],
  ...args: Arguments<PadOptions, ["mode", "value"]>
): Tensor {
  const [named = "constant", value = 0] = byName(args, ["mode", "value"]);
  const mode = parseChoice(named, "mode", layers.PAD_MODES);
  if (!Array.isArray(amounts) || amounts.length % 2 !== 0)
    throw usageError(
      `expected two amounts for each dimension to pad, but got ${describe(amounts)}`,
      "Write [left, right].",
    );
  if (!isScalar(value) || (mode !== "constant" && Number(value) !== 0))
    throw usageError(
      `the mode "${mode}" cannot pad with ${describe(value)}`,
      'Give a number, with the mode "constant".',
    );
  return run(layers.pad, [required(input)], {
    amounts: Array.from(amounts, (each) => parseWhole(each, "an amount to pad")),
    mode,
    value,
  });
}

export interface InterpolateOptions {
  size?: PerAxis;
  scaleFactor?: PerAxis;
  mode?: "nearest" | "nearest-exact" | "linear" | "bilinear" | "trilinear" | "bicubic" | "area";
  alignCorners?: boolean;
  recomputeScaleFactor?: boolean;
}

const INTERPOLATE = ["size", "scaleFactor", "mode", "alignCorners", "recomputeScaleFactor"] as const;

/** The modes that blend elements, and how many axes of space each is for. */
const BLENDED_RANKS: Record<string, number> = { linear: 1, bilinear: 2, bicubic: 2, trilinear: 3 };

/** Resizes an input of [batch, channels, ...space], to a `size` or by a `scaleFactor`. */
export function interpolate(input: Tensor, ...args: Arguments<InterpolateOptions, typeof INTERPOLATE>): Tensor {
  const x = required(input);
  const [size, scaleFactor, named = "nearest", alignCorners, recompute] = byName(args, INTERPOLATE);
  const mode = parseChoice(named, "mode", layers.INTERPOLATION_MODES);
  const space = x.spec.shape.slice(2);
  if (space.length === 0 || space.length !== (BLENDED_RANKS[mode] ?? space.length))
    throw misfit(
      `an input of ${mode in BLENDED_RANKS ? (BLENDED_RANKS[mode] as number) + 2 : "at least 3"} dimensions for the mode "${mode}"`,
      x.spec,
    );
  if (alignCorners !== undefined && !(mode in BLENDED_RANKS))
    throw usageError(`the mode "${mode}" has no alignCorners`, "Leave it out.");
  if ((size === undefined) === (scaleFactor === undefined))
    throw usageError("interpolate: expected either a size or a scaleFactor", "Give one of them.");

  const factors =
    size === undefined
      ? perAxis(scaleFactor, "scaleFactor", space.length).map((each) => parseBetween(each, "scaleFactor", 0))
      : undefined;
  const scaled = factors?.map((factor, axis) => Math.floor(factor * (space[axis] as number)));
  return run(layers.interpolate, [x], {
    mode,
    size: wholePerAxis(scaled ?? size, "size", space.length, 1),
    scaleFactor: parseFlag(recompute, "recomputeScaleFactor") ? undefined : factors,
    alignCorners: parseFlag(alignCorners, "alignCorners"),
  });
}
