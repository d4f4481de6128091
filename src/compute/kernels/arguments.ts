import { usageError } from "../../common/errors.js";
import { listChoices } from "../../common/text.js";
import { describe } from "../array/describe.js";
import { outOfRange } from "../array/shape.js";
import { deviceMismatch } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { KernelArgument, ParameterType } from "../driver.js";
import { TensorHandle } from "../tensor/handle.js";
import { View } from "../tensor/view.js";

const TYPES = "pointer deviceptr int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split(" ");
const MOST_PARAMETERS = 256;

export function parseParameters(given: unknown): ParameterType[] {
  const isList = Array.isArray(given) && given.length <= MOST_PARAMETERS;
  const types = isList
    ? Array.from(given, (type) => (typeof type === "string" ? type.trim().toLowerCase() : ""))
    : undefined;
  if (types?.every((type) => TYPES.includes(type))) return types as ParameterType[];
  const message = `expected a list of up to ${MOST_PARAMETERS} parameter types, but got ${describe(given)}`;
  throw usageError(message, `Give each as ${listChoices(TYPES)}.`);
}

/** @param what Such as `argument 2 of saxpy`. */
export function parseArgument(type: ParameterType, given: unknown, device: Device, what: string): KernelArgument {
  const value = TensorHandle.unwrap(given);
  const wantsTensor = type === "pointer" || type === "deviceptr";
  if (wantsTensor && value === null) return [type, null];
  if (wantsTensor && value instanceof View) return [type, bufferOf(value, device, what)];
  if (!wantsTensor && (typeof value === "number" || typeof value === "bigint")) {
    return [type, type.startsWith("float") ? Number(value) : integerOf(value, type, what)];
  }
  const message = `expected ${wantsTensor ? "a Tensor" : "a number"} as ${what}, but got ${describe(given)}`;
  throw usageError(message, "Pass the arguments in the order of the parameter types.");
}

function bufferOf(view: View, device: Device, what: string): KernelArgument[1] {
  const own = view.live().storage.context.device;
  if (own !== device) throw deviceMismatch(what, device, own, "Move it with `to`.");
  if (view.contiguous) return view.spec.size > 0 ? view.buffer() : null;
  throw usageError(`expected a contiguous tensor as ${what}`, "Pass the result of `contiguous()`, which is a copy.");
}

function integerOf(value: number | bigint, type: ParameterType, what: string): bigint {
  const wrap = type.startsWith("u") ? BigInt.asUintN : BigInt.asIntN;
  const whole = typeof value === "bigint" || Number.isInteger(value) ? BigInt(value) : undefined;
  if (whole !== undefined && wrap(Number(type.replace(/\D+/, "")), whole) === whole) return whole;
  throw outOfRange(
    `expected ${what} to fit ${type}, but got ${describe(value)}`,
    "Check it against the parameter types.",
  );
}
