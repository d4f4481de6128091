import { sum } from "../../../../common/collections.js";
import { throwIfFault } from "../../../graph/requirements.js";
import { TENSOR_FUNCTIONS } from "../abi.js";
import type { Veda } from "../library.js";
import type { Action, Bits } from "../protocol.js";
import { type CardContext, STREAM } from "./context.js";

const KERNEL_PREFIX = "veda_tensors_ll_";

/** Each queues its work, and gives VEDA's result. */
export type Actions = Record<Action, (...args: Bits[]) => number>;

export function actionsOn(context: CardContext): Actions {
  const { veda, handle } = context;
  const memsets = {
    1: veda.vedaMemsetD8Async,
    2: veda.vedaMemsetD16Async,
    4: veda.vedaMemsetD32Async,
    8: veda.vedaMemsetD64Async,
  };
  const kernels = Object.keys(TENSOR_FUNCTIONS)
    .filter((name) => name.startsWith(KERNEL_PREFIX))
    .map((name) => [name.slice(KERNEL_PREFIX.length), veda[name as keyof Veda].bind(undefined, handle)]);

  const others: Partial<Actions> = {
    fill: (target, bytesEach, bits, count) => memsets[bytesEach as 1](target, bits, count, STREAM),
    copy: (target, source, byteLength) => veda.vedaMemcpyDtoDAsync(target, source, byteLength, STREAM),
    /** Joins matrices side by side. After the dtype come their pointers, and then their widths. */
    cat(target, rows, dtype, ...parts) {
      const count = parts.length / 2;
      const [pointers, widths] = [parts.slice(0, count), parts.slice(count)];
      const words = (values: Bits[]) => BigUint64Array.from(values, BigInt);
      const shape = words([rows, sum(widths as number[])]);
      return veda.veda_tensors_ll_cat(handle, count, words(pointers), words(widths), 2, shape, target, 1, dtype);
    },
    requireNonZero(values, count, dtype, faultCode) {
      const nonZero = new BigUint64Array(1);
      const result = veda.veda_tensors_ll_count(handle, values, count, dtype, nonZero);
      if (result === 0 && Number(nonZero[0]) !== count) throwIfFault(faultCode as number);
      return result;
    },
  };
  return { ...Object.fromEntries(kernels), ...others };
}
