import { byName, parseBetween, parseFlag } from "../array/arguments.js";
import * as random from "../operators/random.js";
import { draw } from "../tensor/random.js";
import { Tensor } from "../tensor/tensor.js";
import type { Arguments } from "../tensor/types.js";
import { required } from "./call.js";

/** A method of tensors, as a function of the tensor. */
function functional<Args extends unknown[]>(method: (this: Tensor, ...args: Args) => Tensor) {
  return (input: Tensor, ...args: Args): Tensor => {
    required(input);
    return method.apply(input, args);
  };
}

export const relu = functional(Tensor.prototype.relu);
export const relu6 = functional(Tensor.prototype.relu6);
export const leakyRelu = functional(Tensor.prototype.leakyRelu);
export const elu = functional(Tensor.prototype.elu);
export const gelu = functional(Tensor.prototype.gelu);
export const silu = functional(Tensor.prototype.silu);
export const mish = functional(Tensor.prototype.mish);
export const sigmoid = functional(Tensor.prototype.sigmoid);
export const tanh = functional(Tensor.prototype.tanh);
export const hardsigmoid = functional(Tensor.prototype.hardsigmoid);
export const hardswish = functional(Tensor.prototype.hardswish);
export const softplus = functional(Tensor.prototype.softplus);
export const softmax = functional(Tensor.prototype.softmax);
export const logSoftmax = functional(Tensor.prototype.logSoftmax);

/** While `training`, which is the default, it zeroes each element with probability `p` and scales the rest to make up. */
export function dropout(
  input: Tensor,
  ...args: Arguments<{ p?: number; training?: boolean }, ["p", "training"]>
): Tensor {
  const x = required(input);
  const [given = 0.5, training = true] = byName(args, ["p", "training"]);
  const p = parseBetween(given, "p", 0, 1);
  return new Tensor(
    parseFlag(training, "training") && p > 0 ? draw(random.dropout, x.storage.context, [x], p) : x.with(),
  );
}
