import { ChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { parseFlag } from "../array/arguments.js";
import { describe, formatShape } from "../array/describe.js";
import { isFloat } from "../array/dtype.js";
import { shapeMismatch } from "../array/shape.js";
import * as g from "../graph/build.js";
import { blockedAmong, gradientsOf } from "../graph/derivatives/backward.js";
import type { Node } from "../graph/node.js";
import { callTraced } from "./jit.js";
import { mapLeaves, tensorsWithin } from "./nested.js";
import type { TracedStorage } from "./storage.js";
import { Tensor } from "./tensor.js";
import { Trace } from "./trace.js";
import { View } from "./view.js";

type Of<Weights, Rest extends unknown[], Result> = (weights: Weights, ...rest: Rest) => Result;

// The overloads for `hasAux` come first, or TypeScript would take a returned pair for a list of any length.

/** With `hasAux`, `fn` returns `[value, anything else]`, and the result is `[[value, anything else], gradients]`. */
export function valueAndGrad<Weights = Tensor, Rest extends unknown[] = Tensor[], Aux = unknown>(
  fn: Of<Weights, Rest, readonly [Tensor, Aux]>,
  options: { hasAux: true },
): Of<Weights, Rest, [[Tensor, Aux], Weights]>;
/**
 * Makes a function that gives `[value, gradients]` of `fn`, which returns a tensor of one element. The gradients are for
 * the tensors in the first argument, and come in its lists and objects.
 */
export function valueAndGrad<Weights = Tensor, Rest extends unknown[] = Tensor[]>(
  fn: Of<Weights, Rest, Tensor>,
  options?: { hasAux?: false },
): Of<Weights, Rest, [Tensor, Weights]>;
export function valueAndGrad(fn: Of<unknown, unknown[], unknown>, options: { hasAux?: boolean } = {}): unknown {
  const hasAux = parseOptions(fn, options);
  return (...args: unknown[]) => callTraced((...traced) => differentiate(fn, traced, hasAux), args);
}

/** With `hasAux`, `fn` returns `[value, anything else]`, and the result is `[gradients, anything else]`. */
export function grad<Weights = Tensor, Rest extends unknown[] = Tensor[], Aux = unknown>(
  fn: Of<Weights, Rest, readonly [Tensor, Aux]>,
  options: { hasAux: true },
): Of<Weights, Rest, [Weights, Aux]>;
/** Makes a function that gives only the gradients of `valueAndGrad`. */
export function grad<Weights = Tensor, Rest extends unknown[] = Tensor[]>(
  fn: Of<Weights, Rest, Tensor>,
  options?: { hasAux?: false },
): Of<Weights, Rest, Weights>;
export function grad(fn: Of<unknown, unknown[], unknown>, options: { hasAux?: boolean } = {}): unknown {
  const hasAux = parseOptions(fn, options);
  const withoutValue = (...traced: unknown[]) => {
    const [returned, gradients] = differentiate(fn, traced, hasAux);
    return hasAux ? [gradients, (returned as unknown[])[1]] : gradients;
  };
  return (...args: unknown[]) => callTraced(withoutValue, args);
}

function parseOptions(fn: unknown, options: { hasAux?: boolean }): boolean {
  if (typeof fn !== "function")
    throw usageError(`expected a function, but got ${describe(fn)}`, "Write grad((weights) => …).");
  checkOptionNames(options, ["hasAux"]);
  return parseFlag(options.hasAux, "hasAux");
}

/** Gives what `fn` returns, and the gradients. It must be called within a trace. */
function differentiate(fn: Of<unknown, unknown[], unknown>, args: unknown[], hasAux: boolean): [unknown, unknown] {
  const trace = Trace.current as Trace;
  const [weights, ...rest] = args;
  const leaves = floatsWithin(weights);
  const standIns = leaves.map(([, view]) => trace.variable(view));
  const storages = standIns.map(({ storage }) => storage as TracedStorage);
  const variables = storages.map(({ node }) => node);

  const returned = fn(replacingTensors(weights, standIns), ...rest);
  const value = lossWithin(returned, hasAux);
  const result = trace.read(value);
  if (!storages.some(({ wasRead }) => wasRead)) throw ignoredWeights();
  const [blocked] = blockedAmong(variables, result);
  if (blocked) throw notDifferentiable(leaves[variables.indexOf(blocked)]?.[0] as string);

  const gradients = gradientsOf(result, variables, g.filled(1, result.dtype, result.shape));
  const views = gradients.map((node: Node) => trace.result(value.storage.context, node));
  return [returned, replacingTensors(weights, views, null)];
}

/** @param others Takes the place of every plain value, if it is given. */
function replacingTensors(within: unknown, views: readonly View[], others?: null): unknown {
  let next = 0;
  return mapLeaves(within, (leaf) => {
    if (leaf instanceof View) return new Tensor(views[next++] as View);
    return others === null ? null : leaf;
  });
}

function floatsWithin(weights: unknown): [path: string, view: View][] {
  const leaves = tensorsWithin(weights);
  if (leaves.length === 0) {
    const message = `expected a Tensor in the first argument to take the gradient for, but got ${describe(weights)}`;
    throw usageError(message, "Pass the weights first, as a tensor or in lists and objects.");
  }
  const [path, view] = leaves.find(([, { spec }]) => !isFloat(spec.dtype)) ?? [];
  if (!view) return leaves;
  const message = `expected floats to take the gradient for, but ${nameOf(path)} is ${view.spec.dtype}`;
  throw new ChipmuxError("NOT_DIFFERENTIABLE", message, "Pass it in a later argument, or convert it with `to`.");
}

function lossWithin(returned: unknown, hasAux: boolean): View {
  const isPair = Array.isArray(returned) && returned.length === 2;
  const value = hasAux ? isPair && Tensor.unwrap(returned[0]) : Tensor.unwrap(returned);
  if (!(value instanceof View)) {
    const message = `expected the function to return ${hasAux ? "[a Tensor, anything else]" : "a Tensor"}, but got ${describe(returned)}`;
    throw usageError(message, "Return the loss, or with { hasAux: true } a list of it and one more value.");
  }
  const { size, shape, dtype } = value.spec;
  if (size !== 1) {
    const message = `expected a result of one element to take the gradient of, but got the shape ${formatShape(shape)}`;
    throw shapeMismatch(message, "Reduce it, as with `sum` or `mean`.");
  }
  if (isFloat(dtype)) return value;
  throw new ChipmuxError("NOT_DIFFERENTIABLE", `a result of ${dtype} has no derivative`, "Compute the loss in floats.");
}

function ignoredWeights(): ChipmuxError {
  const message = "the function does not use its first argument, so every gradient would be 0";
  const fix = "Take the weights from that argument, as in grad((weights) => …), and not from a variable outside.";
  return new ChipmuxError("NOT_DIFFERENTIABLE", message, fix);
}

function notDifferentiable(path: string): ChipmuxError {
  const message = `the result depends on ${nameOf(path)} only through comparisons, indices or integers, which have no derivative`;
  return new ChipmuxError(
    "NOT_DIFFERENTIABLE",
    message,
    "Use a smooth function, as `softmax` for `argmax`, or `detach` it.",
  );
}

function nameOf(path = ""): string {
  return path === "" ? "the first argument" : describe(path);
}
