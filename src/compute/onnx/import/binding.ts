import { libc } from "../../../host/native.js";
import { newHostArray } from "../../array/memory.js";
import { shapeMismatch, specOf } from "../../array/shape.js";
import type { HostArray, ValueInfo } from "../../array/values.js";
import type { Binding, LoadedModel, PinnedArgument, Value } from "../../driver.js";

const MEMCPY = "void *memcpy(void *target, const void *source, size_t length)";

/** For a model whose programs depend on values too, and so cannot be tied to some memory beforehand. */
export function bindByCopying(
  model: LoadedModel,
  inputs: readonly PinnedArgument[],
  outputs: readonly PinnedArgument[],
  overridden: readonly ValueInfo[] = [],
): Binding {
  const copy = libc(MEMCPY);
  const arrays = inputs.map(({ spec }) => newHostArray(spec));
  const required = model.inputs.length;
  const overrides = (model.overridableInputs ?? []).map((info) =>
    overridden.includes(info) ? (arrays[required + overridden.indexOf(info)] as HostArray) : null,
  );
  const given = () => {
    for (const [index, { data }] of arrays.entries()) copy(data, inputs[index]?.block.address, data.byteLength);
    return [...arrays.slice(0, required), ...overrides];
  };
  const deliver = (results: Value[]) => {
    for (const [index, { spec, block }] of outputs.entries()) {
      const { data, dtype, shape } = results[index] as HostArray;
      const { key } = specOf(dtype, shape);
      if (key !== spec.key)
        throw shapeMismatch(`expected ${key} as output ${index}, but got ${spec.key}`, "Allocate that.");
      copy(block.address, data, data.byteLength);
    }
  };
  return {
    run: async (signal) => deliver(await model.run(given(), { toHost: true, signal })),
    runSync: () => deliver(model.runSync(given(), { toHost: true })),
    free() {},
  };
}
