import { type Spec, specOf } from "../../array/shape.js";
import { FunctionWriter, integers } from "./mlir.js";

// PJRT's buffers cannot be pointed into or changed, so reading or writing a range of one takes a program.

export const OFFSET = specOf("int64", []);

/** (source, offset) */
export function windowProgram(source: Spec, window: Spec): string {
  const w = new FunctionWriter();
  const operands = [w.reshape(w.parameter(source), [source.size]), w.parameter(OFFSET)];
  const flat = w.op(
    "dynamic_slice",
    operands,
    { dtype: window.dtype, shape: [window.size] },
    `slice_sizes = ${integers([window.size])}`,
  );
  return w.finish([w.reshape(flat, window.shape)]);
}

/** (target, source, offset) */
export function writeProgram(target: Spec, source: Spec): string {
  const w = new FunctionWriter();
  const operands = [...[target, source].map((spec) => w.reshape(w.parameter(spec), [spec.size])), w.parameter(OFFSET)];
  return w.finish([
    w.reshape(w.op("dynamic_update_slice", operands, { dtype: target.dtype, shape: [target.size] }), target.shape),
  ]);
}
