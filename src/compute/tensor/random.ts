import { randomBytes } from "node:crypto";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { byName, parseFlag, parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { outOfRange, parseShape } from "../array/shape.js";
import type { Context } from "../device/context.js";
import type { Operator } from "../operators/operator.js";
import * as random from "../operators/random.js";
import { requireTensor } from "./composites.js";
import { dtypeFrom } from "./create.js";
import { applyAll } from "./dispatch.js";
import { copyInto, fill, storeResult } from "./mutate.js";
import { DeviceStorage } from "./storage.js";
import { Trace } from "./trace.js";
import { parseTensorDType, upload } from "./transfer.js";
import type { DTypeOption } from "./types.js";
import type { View } from "./view.js";

// Each Accelerator's generator is a tensor that every draw advances in place. So a jit function draws anew at each call.

const states = new WeakMap<Context, View>();

export function generatorOf(context: Context): View {
  const state = states.get(context.assertOpen()) ?? Trace.outside(() => unseeded(context));
  states.set(context, state);
  if (!Trace.current && state.storage instanceof DeviceStorage && state.storage.writers > 0) throw generatorInUse();
  return state;
}

/** The usual error would speak of a tensor, which the caller has never seen. */
function generatorInUse(): ChipmuxError {
  const fix = "Await that call first, or draw these in a jit function's `async` too.";
  return new ChipmuxError("STILL_IN_USE", "an asynchronous call is drawing from the device's random numbers", fix);
}

function unseeded(context: Context): View {
  return upload(context, random.GENERATOR_STATE, BigInt64Array.of(randomBytes(8).readBigInt64LE()));
}

/** Takes the results of an operator that has drawn numbers, of which the second is the generator's next state. */
export function afterDrawing(context: Context, [drawn, nextState]: View[]): View {
  using result = drawn as View;
  storeResult(generatorOf(context), nextState as View);
  return result.with();
}

export function draw<S>(operator: Operator<S>, context: Context, operands: readonly unknown[], settings: S): View {
  return afterDrawing(context, applyAll(operator, [generatorOf(context), ...operands], settings));
}

export function seed(context: Context, given: unknown): void {
  const value = typeof given === "bigint" ? given : BigInt(parseWhole(given, "the seed"));
  if (value < -(2n ** 63n) || value >= 2n ** 64n)
    throw outOfRange(`expected a seed of at most 64 bits, but got ${describe(given)}`, "Use a smaller one.");
  fill(generatorOf(context), BigInt.asIntN(64, value));
}

export function restore(context: Context, given: unknown): void {
  const state = requireTensor(given);
  if (state.spec.key !== random.GENERATOR_STATE.key) {
    const message = `expected a generator's state, which is ${random.GENERATOR_STATE.key}, but got ${state.spec.key}`;
    throw usageError(message, "Pass what `getRngState` gave.");
  }
  copyInto(generatorOf(context), state);
}

export function floats(operator: typeof random.rand, context: Context, shape: unknown, options: DTypeOption): View {
  const sizes = parseShape(shape);
  return draw(operator, context, [], [dtypeFrom(context, options, "float32"), sizes]);
}

/** @param args An optional lower bound, the upper bound, the shape and any options. */
export function integers(context: Context, args: unknown[]): View {
  const [from, to, shape, named] = byName(
    Array.isArray(args[1]) ? [0, ...args] : args,
    ["low", "high", "size", "dtype"],
    3,
  );
  const dtype = parseTensorDType(context.assertOpen(), named ?? "int64");
  const low = parseWhole(from ?? 0, "low");
  const high = parseWhole(to, "high", low + 1);
  const [least, most] = random.wholeRangeOf(dtype);
  if (low < least || high - 1 > most)
    throw outOfRange(
      `expected bounds within what ${dtype} holds exactly, but got ${low} and ${high}`,
      "Use a wider dtype.",
    );
  return draw(random.randint, context, [low, high], [dtype, parseShape(shape)]);
}

export function multinomial(weights: View, args: readonly unknown[]): View {
  const [count, replacement] = byName(args, ["numSamples", "replacement"]);
  return draw(
    random.multinomial,
    weights.storage.context,
    [weights],
    [parseWhole(count, "numSamples", 1), parseFlag(replacement, "replacement")],
  );
}
