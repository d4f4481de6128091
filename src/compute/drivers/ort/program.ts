import { libc, offThread } from "../../../host/native.js";
import type { Binding, ModelSource, PinnedArgument, Program } from "../../driver.js";
import { byteLengthOf } from "../../dtype.js";
import { newArray } from "../../memory.js";
import { type Spec, shapeMismatch, specOf } from "../../shape.js";
import type { ModelValue, ValueInfo } from "../../values.js";
import type { Ort, Pointer, Status } from "./api.js";
import { type ModelSession, openSession } from "./model-session.js";
import { encodeNames, runOffThread } from "./session.js";
import { readSignature } from "./signature.js";
import { MEMCPY, type PendingCopy, readValue, wrapMemory, wrapValue } from "./values.js";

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

/** The OrtValues of one `Run`. */
interface Call {
  /** Keeps the memory beneath the OrtValues from being collected. */
  inputs: ModelValue[];
  args: [
    inputNames: BigUint64Array,
    inputs: BigUint64Array,
    number,
    outputNames: BigUint64Array,
    number,
    BigUint64Array,
  ];
  /** Turns the outputs into JavaScript values, all but for the copies that it returns. */
  collect(): [ModelValue[], PendingCopy[]];
  release(): void;
}

class OrtProgram implements Program {
  readonly inputs: ValueInfo[];
  readonly overridableInputs: ValueInfo[];
  readonly outputs: ValueInfo[];
  readonly scalarsTakeAnyShape = true;
  readonly free: () => void;
  readonly #ort: Ort;
  readonly #session: Pointer;
  /** `inputs`, and then `overridableInputs`. */
  readonly #feedable: ValueInfo[];
  readonly #feedableNames: BigUint64Array;
  readonly #outputNames: BigUint64Array;
  /** Lets outputs be written straight into new arrays. Emptied if a run shows that the model declares a wrong shape. */
  #outputSpecs: Spec[];

  constructor(ort: Ort, { session, close }: ModelSession) {
    this.free = close;
    this.#ort = ort;
    this.#session = session;
    this.inputs = readSignature(ort, session, "Input");
    this.overridableInputs = readSignature(ort, session, "OverridableInitializer");
    this.#feedable = [...this.inputs, ...this.overridableInputs];
    // Of an output that is listed twice, ONNX Runtime would fill only the second.
    this.outputs = [...new Map(readSignature(ort, session, "Output").map((info) => [info.name, info])).values()];
    this.#feedableNames = encodeNames(this.#feedable.map(({ name }) => name));
    this.#outputNames = encodeNames(this.outputs.map(({ name }) => name));
    const isFixed =
      [...this.#feedable, ...this.outputs].every(isFixedArray) &&
      this.outputs.every((output) => passedThrough(this.#feedable, output) < 0);
    this.#outputSpecs = isFixed ? this.outputs.map(({ dtype, shape }) => specOf(dtype, shape)) : [];
  }

  async run(inputs: ModelValue[], signal?: AbortSignal): Promise<ModelValue[]> {
    const direct = this.#outputSpecs.length > 0;
    const call = this.#prepare(inputs, direct);
    try {
      const status = await runOffThread(this.#ort, this.#ort.api.Run, [this.#session, ...call.args], signal);
      if (this.#shouldRetry(status, direct)) return await this.run(inputs, signal);
      const [outputs, copies] = call.collect();
      for (const copy of copies) {
        if (copy[2] < LARGE_COPY_BYTES) libc(MEMCPY)(...copy);
        else await offThread(libc(MEMCPY), ...copy);
      }
      return outputs;
    } finally {
      call.release();
    }
  }

  runSync(inputs: ModelValue[]): ModelValue[] {
    const direct = this.#outputSpecs.length > 0;
    const call = this.#prepare(inputs, direct);
    try {
      if (this.#shouldRetry(this.#ort.api.Run(this.#session, null, ...call.args), direct)) return this.runSync(inputs);
      const [outputs, copies] = call.collect();
      for (const copy of copies) libc(MEMCPY)(...copy);
      return outputs;
    } finally {
      call.release();
    }
  }

  /** Throws for any other failure. */
  #shouldRetry(status: Status, direct: boolean): boolean {
    if (!status) return false;
    const error = this.#ort.errorOf(status);
    if (!direct || error.code !== "SHAPE_MISMATCH") throw error;
    this.#outputSpecs = [];
    return true;
  }

  #prepare(inputs: ModelValue[], direct: boolean): Call {
    const ort = this.#ort;
    const owned: Pointer[] = [];
    const fetches = pointerArray(this.outputs.length);
    const release = () => {
      for (const value of owned) ort.api.ReleaseValue(value);
      if (!direct) for (const value of fetches) if (value) ort.api.ReleaseValue(value);
    };
    try {
      const pointers = this.#feedableNames;
      const names = inputs.includes(null) ? pointers.filter((_, index) => inputs[index]) : pointers;
      const feeds = pointerArray(Math.min(names.length, inputs.length));
      let fed = 0;
      for (const [index, value] of inputs.entries()) {
        if (value) feeds[fed++] = wrapValue(ort, value, (this.#feedable[index] as ValueInfo).dtype, owned);
      }
      const arrays = this.#outputSpecs.map((spec) => ({ data: newArray(spec), dtype: spec.dtype, shape: spec.shape }));
      fetches.set(arrays.map((array) => wrapValue(ort, array, array.dtype, owned)));
      const collect = (): ReturnType<Call["collect"]> => {
        const copies: PendingCopy[] = [];
        return [direct ? arrays : Array.from(fetches, (value) => readValue(ort, value, owned, copies)), copies];
      };
      const args: Call["args"] = [names, feeds, feeds.length, this.#outputNames, fetches.length, fetches];
      return { inputs, args, collect, release };
    } catch (error) {
      release();
      throw error;
    }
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

/** Zeroed. It comes from Node's pool, which is much faster than a small buffer of its own. */
function pointerArray(length: number): BigUint64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * length).fill(0);
  return new BigUint64Array(buffer, byteOffset, length);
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
