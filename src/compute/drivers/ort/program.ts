import { libc, offThread } from "../../../host/native.js";
import type { Binding, ModelSource, PinnedArgument, Program } from "../../driver.js";
import { byteLengthOf } from "../../dtype.js";
import { newArray } from "../../memory.js";
import { type Spec, shapeMismatch, specOf } from "../../shape.js";
import type { ModelValue, ValueInfo } from "../../values.js";
import type { Ort, Pointer, Status } from "./api.js";
import { closeSession, openSession } from "./model-session.js";
import { encodeNames, runOffThread } from "./session.js";
import { readSignature } from "./signature.js";
import { MEMCPY, type PendingCopy, readValue, wrapMemory, wrapValue } from "./values.js";

/** Below this, a copy takes less time than the hop to another thread. */
const LARGE_COPY_BYTES = 256 * 1024;

export async function loadProgram(ort: Ort, source: ModelSource, threads: number | undefined): Promise<Program> {
  const session = await openSession(ort, source, threads);
  try {
    return new OrtProgram(ort, session);
  } catch (error) {
    closeSession(ort, session);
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
  readonly outputs: ValueInfo[];
  readonly #ort: Ort;
  readonly #session: Pointer;
  readonly #inputNames: BigUint64Array;
  readonly #outputNames: BigUint64Array;
  /** For each output, the input that it is, or else -1. ONNX Runtime leaves the memory of such an output unwritten. */
  readonly #passedThrough: number[];
  /** Lets outputs be written straight into new arrays. Emptied if a run shows that the model declares a wrong shape. */
  #outputSpecs: Spec[];

  constructor(ort: Ort, session: Pointer) {
    this.#ort = ort;
    this.#session = session;
    this.inputs = readSignature(ort, session, "Input");
    // Of an output that is listed twice, ONNX Runtime would fill only the second.
    this.outputs = [...new Map(readSignature(ort, session, "Output").map((info) => [info.name, info])).values()];
    this.#inputNames = encodeNames(this.inputs.map(({ name }) => name));
    this.#outputNames = encodeNames(this.outputs.map(({ name }) => name));
    this.#passedThrough = this.outputs.map((output) => this.inputs.findIndex(({ name }) => name === output.name));
    const isFixed =
      [...this.inputs, ...this.outputs].every(isFixedArray) && this.#passedThrough.every((index) => index < 0);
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
      const pointers = this.#inputNames;
      const names = inputs.includes(null) ? pointers.filter((_, index) => inputs[index] !== null) : pointers;
      const feeds = pointerArray(names.length);
      let fed = 0;
      for (const [index, { dtype }] of this.inputs.entries()) {
        const value = inputs[index];
        if (value) feeds[fed++] = wrapValue(ort, value, dtype, owned);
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

  bind(inputs: readonly PinnedArgument[], outputs: readonly PinnedArgument[]): Binding {
    const ort = this.#ort;
    const session = this.#session;
    const { api } = ort;
    const copies = outputs.flatMap((output, index) => {
      const input = inputs[this.#passedThrough[index] as number];
      if (!input) return [];
      if (input.spec.key === output.spec.key) return [passThrough(input, output)];
      throw shapeMismatch(
        `expected ${input.spec.key} as output ${index}, but got ${output.spec.key}`,
        "Allocate that.",
      );
    });
    const binding = ort.get(api.CreateIoBinding, session);
    const sides = [
      [api.BindInput, this.inputs, inputs],
      [api.BindOutput, this.outputs, outputs],
    ] as const;
    for (const [bindOne, infos, given] of sides) {
      for (const [index, { block, spec }] of given.entries()) {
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
    return {
      runSync: () => finish(api.RunWithBinding(session, null, binding)),
      run: async (signal) => finish(await runOffThread(ort, api.RunWithBinding, [session, binding], signal)),
      free: () => api.ReleaseIoBinding(binding),
    };
  }

  free(): void {
    closeSession(this.#ort, this.#session);
  }
}

/** Zeroed. It comes from Node's pool, which is much faster than a small buffer of its own. */
function pointerArray(length: number): BigUint64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * length).fill(0);
  return new BigUint64Array(buffer, byteOffset, length);
}

function passThrough(input: PinnedArgument, { block, spec }: PinnedArgument): () => void {
  return () => libc(MEMCPY)(block.address, input.block.address, byteLengthOf(spec.dtype, spec.size));
}

function isFixedArray({ dtype, shape, anyRank, container, optional }: ValueInfo): boolean {
  return dtype !== "string" && !shape.includes(-1) && !anyRank && !container && !optional;
}
