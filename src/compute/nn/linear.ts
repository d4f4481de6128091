import { usageError } from "../../common/errors.js";
import { byName, parseChoice, parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { outOfRange } from "../array/shape.js";
import * as layers from "../operators/convolution.js";
import * as indexing from "../operators/indexing.js";
import { INDICES, within } from "../operators/operand.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Arguments, Index } from "../tensor/types.js";
import { optional, type PerAxis, required, run, wholePerAxis } from "./call.js";

/** `input` times the transpose of `weight`, which is [out, in], plus `bias`. */
export function linear(input: Tensor, weight: Tensor, ...args: Arguments<{ bias?: Tensor | null }, ["bias"]>): Tensor {
  const [bias] = byName(args, ["bias"]);
  return run(layers.linear, [required(input), required(weight), optional(bias)], {});
}

/** The rows of `weight` that `input` names. The row `paddingIdx` gets no gradient. */
export function embedding(
  input: Tensor,
  weight: Tensor,
  ...args: Arguments<{ paddingIdx?: Index }, ["paddingIdx"]>
): Tensor {
  const [row] = byName(args, ["paddingIdx"]);
  const paddingIdx = row === undefined ? undefined : parseWhole(row, "paddingIdx");
  return run(indexing.embedding, [required(input), required(weight)], { paddingIdx });
}

/** Without `numClasses` it reads the largest label, which a jit function cannot do. */
export function oneHot(input: Tensor, ...args: Arguments<{ numClasses?: Index }, ["numClasses"]>): Tensor {
  const labels = required(input);
  const stated = parseWhole(byName(args, ["numClasses"])[0] ?? -1, "numClasses", -1);
  return run(indexing.oneHot, [labels], { numClasses: stated < 0 ? countClasses(input) : stated });
}

function countClasses(labels: Tensor): number {
  within(INDICES, labels.dtype);
  using largest = labels.amax();
  return parseWhole(largest.item(), "the largest label", 0) + 1;
}

interface Filtering {
  bias?: Tensor | null;
  stride?: PerAxis;
  dilation?: PerAxis;
  groups?: number;
}

export interface ConvOptions extends Filtering {
  padding?: PerAxis | "same" | "valid";
}

export interface ConvTransposeOptions extends Filtering {
  padding?: PerAxis;
  outputPadding?: PerAxis;
}

const CONV = ["bias", "stride", "padding", "dilation", "groups"] as const;
const CONV_TRANSPOSE = ["bias", "stride", "padding", "outputPadding", "groups", "dilation"] as const;

function parseFiltering(rank: number, stride: unknown, dilation: unknown, groups: unknown) {
  return {
    stride: wholePerAxis(stride ?? 1, "stride", rank, 1),
    dilation: wholePerAxis(dilation ?? 1, "dilation", rank, 1),
    groups: parseWhole(groups ?? 1, "groups", 1),
  };
}

function parsePadding(given: unknown, strides: number[]): number[] | "same" {
  if (typeof given !== "string") return wholePerAxis(given ?? 0, "padding", strides.length, 0);
  if (parseChoice(given, "padding", ["same", "valid"]) === "valid") return strides.map(() => 0);
  if (strides.every((stride) => stride === 1)) return "same";
  throw usageError(
    `expected a stride of 1 with the padding "same", but got ${describe(strides)}`,
    "Give the padding as numbers.",
  );
}

function conv(rank: number) {
  return (input: Tensor, weight: Tensor, ...args: Arguments<ConvOptions, typeof CONV>): Tensor => {
    const [bias, stride, padding, dilation, groups] = byName(args, CONV);
    const filtering = parseFiltering(rank, stride, dilation, groups);
    const settings = { ...filtering, padding: parsePadding(padding, filtering.stride) };
    return run(layers.conv, [required(input), required(weight), optional(bias)], settings);
  };
}

function parseOutputPadding(given: unknown, { stride, dilation }: Record<"stride" | "dilation", number[]>): number[] {
  const amounts = wholePerAxis(given ?? 0, "outputPadding", stride.length, 0);
  if (amounts.every((amount, axis) => amount < Math.max(stride[axis] as number, dilation[axis] as number)))
    return amounts;
  throw outOfRange(
    `expected an outputPadding below the stride or the dilation, but got ${describe(given)}`,
    "Pad the result with `pad`.",
  );
}

function convTranspose(rank: number) {
  return (input: Tensor, weight: Tensor, ...args: Arguments<ConvTransposeOptions, typeof CONV_TRANSPOSE>): Tensor => {
    const [bias, stride, padding = 0, outputPadding, groups, dilation] = byName(args, CONV_TRANSPOSE);
    const filtering = parseFiltering(rank, stride, dilation, groups);
    return run(layers.convTranspose, [required(input), required(weight), optional(bias)], {
      ...filtering,
      padding: wholePerAxis(padding, "padding", rank, 0),
      outputPadding: parseOutputPadding(outputPadding, filtering),
    });
  };
}

export const conv1d = conv(1);
export const conv2d = conv(2);
export const conv3d = conv(3);
export const convTranspose1d = convTranspose(1);
export const convTranspose2d = convTranspose(2);
export const convTranspose3d = convTranspose(3);
