import { libc, offThread } from "../../../host/native.js";
import { byteLengthOf } from "../../array/dtype.js";
import { type Spec, shapeMismatch, specOf } from "../../array/shape.js";
import type { ModelValue, ValueInfo } from "../../array/values.js";
import type { Binding, ModelSource, PinnedArgument, Program } from "../../driver.js";
import type { Ort, Pointer, Status } from "./api.js";
import { Calls } from "./call.js";
import { type ModelSession, openSession } from "./model-session.js";
import { runOffThread } from "./session.js";
import { readSignature } from "./signature.js";
import { MEMCPY, wrapMemory } from "./values.js";

/** Below this, a copy takes less time than the hop to another thread. */
const LARGE_COPY_BYTES = 256 * 1024;

export async function loadProgram(ort: Ort, source: ModelSource, threads: number | undefined): Promise<Program> {
  const opened = await openSession(ort, source, threads);
  try {
    return new OrtProgram(ort, opened);
  } catch (error) {
    opened.close();
    throw error;
  }
}

class OrtProgram implements Program {
  readonly inputs: ValueInfo[];
  readonly overridableInputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly scalarsTakeAnyShape = true;
  readonly externalBytes: number;
  readonly free: () => void;
  readonly #ort: Ort;
  readonly #session: Pointer;
  readonly #calls: Calls;
  /** Known if every shape is fixed. Dropped if a run shows that the model declares a wrong one. */
  #outputSpecs?: Spec[];

  constructor(ort: Ort, { session, externalBytes, close }: ModelSession) {
    this.externalBytes = externalBytes;
    this.free = close;
    this.#ort = ort;
    this.#session = session;
    this.inputs = readSignature(ort, session, "Input");
    this.overridableInputs = readSignature(ort, session, "OverridableInitializer");
    const feedable = [...this.inputs, ...this.overridableInputs];
    // Of an output that is listed twice, ONNX Runtime would fill only the second.
    this.outputs = [...new Map(readSignature(ort, session, "Output").map((info) => [info.name, info])).values()];
    this.#calls = new Calls(ort, session, feedable, this.outputs);
    const isFixed =
      [...feedable, ...this.outputs].every(isFixedArray) &&
      this.outputs.every((output) => passedThrough(feedable, output) < 0);
    this.#outputSpecs = isFixed ? this.outputs.map(({ dtype, shape }) => specOf(dtype, shape)) : undefined;
  }

  async run(inputs: ModelValue[], signal?: AbortSignal): Promise<ModelValue[]> {
    const direct = this.#outputSpecs !== undefined;
    const call = this.#calls.prepare(inputs, this.#outputSpecs);
    try {
      const status = await runOffThread(this.#ort, call.run, [this.#session, ...call.args], signal);
      if (this.#shouldRetry(status, direct)) return await this.run(inputs, signal);
      const [outputs, copies] = call.collect();
      for (const copy of copies) {
        if (copy[2] < LARGE_COPY_BYTES) libc(MEMCPY)(...copy);
        else await offThread(libc(MEMCPY), ...copy);
      }
      return outputs;
    } finally {
      call.owned.release();
    }
  }

  runSync(inputs: ModelValue[]): ModelValue[] {
    const direct = this.#outputSpecs !== undefined;
    const call = this.#calls.prepare(inputs, this.#outputSpecs);
    try {
      if (this.#shouldRetry(call.run(this.#session, null, ...call.args), direct)) return this.runSync(inputs);
      const [outputs, copies] = call.collect();
      for (const copy of copies) libc(MEMCPY)(...copy);
      return outputs;
    } finally {
      call.owned.release();
    }
  }

  /** Throws for any other failure. */
  #shouldRetry(status: Status, direct: boolean): boolean {
    if (!status) return false;
    const error = this.#ort.errorOf(status);
    if (!direct || error.code !== "SHAPE_MISMATCH") throw error;
    this.#outputSpecs = undefined;
    return true;
  }

  bind(
    inputs: readonly PinnedArgument[],
    outputs: readonly PinnedArgument[],
    overridden: readonly ValueInfo[] = [],
  ): Binding {
    const ort = this.#ort;
    const session = this.#session;
    const { api } = ort;
    const fed = [...this.inputs, ...overridden];
    const sources = this.outputs.map((output) => inputs[passedThrough(fed, output)]);
    const copies = outputs.flatMap((output, index) => {
      const input = sources[index];
      if (!input) return [];
      if (input.spec.key === output.spec.key) return [passThrough(input, output)];
      throw shapeMismatch(
        `expected ${input.spec.key} as output ${index}, but got ${output.spec.key}`,
        "Allocate that.",
      );
    });
    const binding = ort.get(api.CreateIoBinding, session);
    const sides = [
      [api.BindInput, fed, inputs],
      [api.BindOutput, this.outputs, outputs],
    ] as const;
    for (const [bindOne, infos, given] of sides) {
      for (const [index, { block, spec }] of given.entries()) {
        // A run would swap it for the input's memory, and the next one would write that input's default there.
        if (infos === this.outputs && sources[index]) continue;
        // The binding keeps a reference of its own.
        const value = wrapMemory(ort, block.address, spec);
        ort.check(bindOne(binding, infos[index]?.name, value));
        api.ReleaseValue(value);
      }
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

function passThrough(input: PinnedArgument, { block, spec }: PinnedArgument): () => void {
  return () => libc(MEMCPY)(block.address, input.block.address, byteLengthOf(spec.dtype, spec.size));
}

function isFixedArray({ dtype, shape, anyRank, container, optional }: ValueInfo): boolean {
  return dtype !== "string" && !shape.includes(-1) && !anyRank && !container && !optional;
}
