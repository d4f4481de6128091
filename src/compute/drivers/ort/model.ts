import { libc, type NativeFunction } from "../../../host/native.js";
import { byteLengthOf } from "../../array/dtype.js";
import { shapeMismatch, specOf } from "../../array/shape.js";
import { isFixedArray, type ModelMetadata, type ValueInfo } from "../../array/values.js";
import type { Binding, LoadedModel, ModelSource, PinnedArgument } from "../../driver.js";
import { metadataOf } from "../../onnx/outline.js";
import { MEMCPY } from "../host-memory.js";
import type { Ort, Status } from "./api.js";
import type { BufferPool, OrtBuffer } from "./buffers.js";
import { OrtExecutable } from "./executable.js";
import { findInPlaceGroups } from "./in-place.js";
import { type ModelSession, openSession } from "./model-session.js";
import { runOffThread } from "./session.js";
import { readSignature } from "./signature.js";
import { wrapMemory } from "./values.js";

export async function loadModel(
  ort: Ort,
  pool: BufferPool,
  source: ModelSource,
  threads: number | undefined,
): Promise<LoadedModel<OrtBuffer>> {
  const opened = await openSession(ort, source, threads);
  try {
    return new OrtModel(ort, pool, opened);
  } catch (error) {
    opened.close();
    throw error;
  }
}

class OrtModel extends OrtExecutable implements LoadedModel<OrtBuffer> {
  readonly inputs: ValueInfo[];
  readonly overridableInputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly scalarsTakeAnyShape = true;
  readonly externalBytes: number;
  readonly metadata: ModelMetadata;

  constructor(ort: Ort, pool: BufferPool, { session: handle, externalBytes, outline, close }: ModelSession) {
    const inputs = readSignature(ort, handle, "Input");
    const overridableInputs = readSignature(ort, handle, "OverridableInitializer");
    const feedable = [...inputs, ...overridableInputs];
    // Of an output that is listed twice, ONNX Runtime would fill only the second.
    const outputs = [...new Map(readSignature(ort, handle, "Output").map((info) => [info.name, info])).values()];
    const isFixed =
      [...feedable, ...outputs].every(isFixedArray) && outputs.every((output) => passedThrough(feedable, output) < 0);
    const outputSpecs = isFixed ? outputs.map(({ dtype, shape }) => specOf(dtype, shape)) : undefined;
    super(ort, pool, { handle, inputs: feedable, outputs, outputSpecs, inPlace: findInPlaceGroups(outline), close });
    this.inputs = inputs;
    this.overridableInputs = overridableInputs;
    this.outputs = outputs;
    this.externalBytes = externalBytes;
    this.metadata = metadataOf(outline);
  }

  bind(
    inputs: readonly PinnedArgument[],
    outputs: readonly PinnedArgument[],
    overridden: readonly ValueInfo[] = [],
  ): Binding {
    const { ort } = this;
    const session = this.session.handle;
    const { api } = ort;
    const fed = [...this.inputs, ...overridden];
    const sources = this.outputs.map((output) => inputs[passedThrough(fed, output)]);
    const copies = outputs.flatMap((output, index) =>
      sources[index] ? passThrough(sources[index], output, index) : [],
    );
    const binding = ort.get(api.CreateIoBinding, session);
    const attach = (bindOne: NativeFunction, { name }: ValueInfo, { block, spec }: PinnedArgument) => {
      // The binding keeps a reference of its own.
      const value = wrapMemory(ort, block.address, spec);
      ort.check(bindOne(binding, name, value));
      api.ReleaseValue(value);
    };
    for (const [index, input] of inputs.entries()) attach(api.BindInput, fed[index] as ValueInfo, input);
    for (const [index, output] of outputs.entries()) {
      // An output that is an input is copied instead. A run would bind it to the input's memory, and the next run would
      // write that input's default there.
      if (!sources[index]) attach(api.BindOutput, this.outputs[index] as ValueInfo, output);
    }
    const finish = (status: Status) => {
      if (status) throw ort.errorOf(status);
      for (const copy of copies) copy();
    };
    const free = ort.owe("ReleaseIoBinding", binding);
    if (sources.every(Boolean)) return { runSync: () => finish(null), run: async () => finish(null), free };
    return {
      runSync: () => finish(api.RunWithBinding(session, null, binding)),
      run: async (signal) => finish(await runOffThread(ort, api.RunWithBinding, [session, binding], signal)),
      free,
    };
  }
}

/** The input that an output is, or else -1. ONNX Runtime leaves the memory of such an output unwritten. */
function passedThrough(inputs: readonly ValueInfo[], output: ValueInfo): number {
  return inputs.findIndex(({ name }) => name === output.name);
}

/** Gives a function that copies an input to the output at `index`. */
function passThrough(input: PinnedArgument, { block, spec }: PinnedArgument, index: number): () => void {
  if (input.spec.key !== spec.key)
    throw shapeMismatch(`expected ${input.spec.key} as output ${index}, but got ${spec.key}`, "Allocate that.");
  return () => libc(MEMCPY)(block.address, input.block.address, byteLengthOf(spec.dtype, spec.size));
}
