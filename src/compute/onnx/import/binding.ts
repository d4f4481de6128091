import { bytesOf } from "../../array/dtype.js";
import { arrayAt } from "../../array/memory.js";
import { shapeMismatch, specOf } from "../../array/shape.js";
import type { HostArray, ValueInfo } from "../../array/values.js";
import type { Binding, LoadedModel, PinnedArgument, Value } from "../../driver.js";

/** The array must not be used once the memory has been released. */
function arrayOver({ spec, block }: PinnedArgument): HostArray {
  return { dtype: spec.dtype, shape: spec.shape, data: arrayAt(block.address, spec) };
}

/** For a model whose stages depend on values too, and so cannot be tied to the memory of its outputs beforehand. */
export function bindByCopying(
  model: LoadedModel,
  inputs: readonly PinnedArgument[],
  outputs: readonly PinnedArgument[],
  overridden: readonly ValueInfo[] = [],
): Binding {
  const arrays = inputs.map(arrayOver);
  const required = model.inputs.length;
  const overrides = (model.overridableInputs ?? []).map((info) =>
    overridden.includes(info) ? (arrays[required + overridden.indexOf(info)] as HostArray) : null,
  );
  const given = [...arrays.slice(0, required), ...overrides];
  const targets = outputs.map((output) => bytesOf(arrayOver(output).data));
  const deliver = (results: Value[]) => {
    for (const [index, { spec }] of outputs.entries()) {
      const { data, dtype, shape } = results[index] as HostArray;
      const { key } = specOf(dtype, shape);
      if (key !== spec.key)
        throw shapeMismatch(
          `expected ${key} as output "${model.outputs[index]?.name}", but got ${spec.key}`,
          "Allocate that.",
        );
      targets[index]?.set(bytesOf(data));
    }
  };
  return {
    run: async (signal) => deliver(await model.run(given, { toHost: true, signal })),
    runSync: () => deliver(model.runSync(given, { toHost: true })),
    free() {},
  };
}
