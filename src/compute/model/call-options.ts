import { ChipmuxError, usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { listChoices } from "../../common/text.js";
import { describe } from "../array/describe.js";
import type { ValueInfo } from "../array/values.js";
import type { Device } from "../device/device.js";
import { Tensor } from "../tensor/tensor.js";
import { View } from "../tensor/view.js";
import type { Input } from "./arguments.js";

export interface PinnedOptions {
  signal?: AbortSignal;
}

export interface InferOptions extends PinnedOptions {
  /** The names of the outputs to give, in this order. The default is all. */
  outputs?: readonly string[];
}

export interface ForwardOptions extends InferOptions {
  /**
   * The input tensors to use up, or true for all. The call disposes of them, and may reuse their memory for its
   * outputs.
   */
  donate?: boolean | readonly Tensor[];
}

const NO_OPTIONS = {};

/** A copy, in which the signal has been checked. */
export function readCallOptions(given: ForwardOptions | undefined, names: (keyof ForwardOptions)[]): ForwardOptions {
  if (given === undefined) return NO_OPTIONS;
  checkOptionNames(given, names);
  if (given instanceof AbortSignal)
    throw usageError("expected options, but got a bare AbortSignal", "Pass { signal }.");
  const { signal, outputs, donate } = given;
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw usageError(`expected an AbortSignal as signal, but got ${describe(signal)}`, "Pass controller.signal.");
  }
  return { signal, outputs, donate };
}

/** Their positions, or undefined for all. */
export function parseOutputs(given: unknown, infos: readonly ValueInfo[]): number[] | undefined {
  if (given === undefined) return undefined;
  const known = infos.map(({ name }) => name);
  if (!Array.isArray(given) || given.length === 0 || new Set(given).size < given.length) {
    const message = `expected outputs to be a list of different names, but got ${describe(given)}`;
    throw usageError(message, `Write it as ${describe(known.slice(0, 1))}.`);
  }
  return Array.from(given, (name) => {
    if (known.includes(name)) return known.indexOf(name);
    throw usageError(`the model has no output ${describe(name)}`, `Use ${listChoices(known)}.`);
  });
}

export function parseDonated(given: unknown, inputs: readonly Input[]): View[] {
  const tensors = inputs.filter((input) => input instanceof View);
  if (given === undefined || typeof given === "boolean") return given ? tensors : [];
  const views = Array.isArray(given) ? Array.from(given, Tensor.unwrap) : [undefined];
  if (views.every((view) => tensors.includes(view as View))) return views as View[];
  const message = `expected donate to be true or a list of the call's own tensors, but got ${describe(given)}`;
  throw usageError(message, "List the same Tensor objects that you pass as inputs.");
}

export function requireTensorOutputs(infos: readonly ValueInfo[], { id, tensors }: Device): void {
  const misfit = infos.find(
    ({ dtype, container, optional }) => container || optional || !tensors.dtypes.includes(dtype),
  );
  if (!misfit) return;
  const what = misfit.container ? `a ${misfit.container}` : misfit.optional ? "optional" : misfit.dtype;
  const message = `output "${misfit.name}" is ${what}, which a tensor on ${id} cannot be`;
  throw new ChipmuxError("UNSUPPORTED", message, "Leave it out of `outputs`, or use `infer`.");
}
