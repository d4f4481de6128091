import { byName, parseFlag, parseWhole } from "../array/arguments.js";
import type { Layer } from "../operators/layer.js";
import * as layers from "../operators/pooling.js";
import type { Tensor } from "../tensor/tensor.js";
import type { Arguments } from "../tensor/types.js";
import { type PerAxis, perAxis, required, run, wholePerAxis } from "./call.js";

interface PoolOptions {
  /** The default is the kernel's size. */
  stride?: PerAxis;
  padding?: PerAxis;
  ceilMode?: boolean;
}

export interface MaxPoolOptions extends PoolOptions {
  dilation?: PerAxis;
}

export interface AvgPoolOptions extends PoolOptions {
  countIncludePad?: boolean;
  divisorOverride?: number;
}

const MAX_POOL = ["stride", "padding", "dilation", "ceilMode"] as const;
const AVG_POOL = ["stride", "padding", "ceilMode", "countIncludePad", "divisorOverride"] as const;

function parsePooling(
  rank: number,
  kernelSize: unknown,
  stride: unknown,
  padding: unknown,
  ceilMode: unknown,
): layers.Pooling {
  return {
    kernelSize: wholePerAxis(kernelSize, "kernelSize", rank, 1),
    stride: wholePerAxis(stride ?? kernelSize, "stride", rank, 1),
    padding: wholePerAxis(padding ?? 0, "padding", rank, 0),
    ceilMode: parseFlag(ceilMode, "ceilMode"),
  };
}

function maxPool(rank: number) {
  return (input: Tensor, kernelSize: PerAxis, ...args: Arguments<MaxPoolOptions, typeof MAX_POOL>): Tensor => {
    const [stride, padding, dilation = 1, ceilMode] = byName(args, MAX_POOL);
    return run(layers.maxPool, [required(input)], {
      ...parsePooling(rank, kernelSize, stride, padding, ceilMode),
      dilation: wholePerAxis(dilation, "dilation", rank, 1),
    });
  };
}

function avgPool(rank: number) {
  return (input: Tensor, kernelSize: PerAxis, ...args: Arguments<AvgPoolOptions, typeof AVG_POOL>): Tensor => {
    const [stride, padding, ceilMode, countIncludePad = true, divisor] = byName(args, AVG_POOL);
    return run(layers.avgPool, [required(input)], {
      ...parsePooling(rank, kernelSize, stride, padding, ceilMode),
      countIncludePad: parseFlag(countIncludePad, "countIncludePad"),
      divisorOverride: divisor === undefined ? undefined : parseWhole(divisor, "divisorOverride", 1),
    });
  };
}

/** A size of null in a list keeps that of the input. */
function adaptive(layer: Layer<layers.Adapting>, rank: number) {
  return (input: Tensor, outputSize: number | readonly (number | null)[]): Tensor => {
    const sizes = perAxis(outputSize, "outputSize", rank).map((size) =>
      size === null && Array.isArray(outputSize) ? undefined : parseWhole(size, "outputSize", 0),
    );
    return run(layer, [required(input)], { outputSize: sizes });
  };
}

export const maxPool1d = maxPool(1);
export const maxPool2d = maxPool(2);
export const maxPool3d = maxPool(3);
export const avgPool1d = avgPool(1);
export const avgPool2d = avgPool(2);
export const avgPool3d = avgPool(3);
export const adaptiveAvgPool1d = adaptive(layers.adaptiveAvgPool, 1);
export const adaptiveAvgPool2d = adaptive(layers.adaptiveAvgPool, 2);
export const adaptiveAvgPool3d = adaptive(layers.adaptiveAvgPool, 3);
export const adaptiveMaxPool1d = adaptive(layers.adaptiveMaxPool, 1);
export const adaptiveMaxPool2d = adaptive(layers.adaptiveMaxPool, 2);
export const adaptiveMaxPool3d = adaptive(layers.adaptiveMaxPool, 3);
