import { libc, type NativeFunction } from "../../../host/native.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import { newArray, requireHostMemory } from "../../array/memory.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import type { HostArray } from "../../array/values.js";
import { Uses } from "../../async/lifetime.js";
import { type Executable, isBuffer, type RunOptions, type Tensors, type Value } from "../../driver.js";
import type { Graph, Node } from "../../graph/node.js";
import { throwIfFault, withFaultCode } from "../../graph/requirements.js";
import { successionsOf, withGuardedState } from "../../graph/state.js";
import { encodeOnnx } from "../../onnx/encode.js";
import type { Ort, Pointer } from "./api.js";
import { blockWidthOf } from "./blocked.js";
import { type BufferPool, type OrtBuffer, retained } from "./buffers.js";
import { emitOnnx } from "./emit.js";
import { OrtExecutable } from "./executable.js";
import { findPatches, Patching } from "./patches.js";
import { Preparing } from "./prepared.js";
import { createPlainSession } from "./session.js";

/** Tensors in host memory. Every operation is done by the time it returns. */
export class OrtTensors implements Tensors<OrtBuffer> {
  readonly dtypes = TENSOR_DTYPES;
  readonly slicesAtOperands = true;
  readonly #ort: Ort;
  readonly #pool: BufferPool;
  readonly #move: NativeFunction = libc("void *memmove(void *target, const void *source, size_t length)");
  /** By encoded model. Graphs that differ only in their shapes share one, since each takes half a millisecond to make. */
  readonly #sessions = new Map<string, { session: Pointer; uses: Uses }>();
  /** Asked once. The runtime has no width on a processor that it has no blocked kernels for. */
  #blocking?: { width: number | undefined };

  constructor(ort: Ort, pool: BufferPool) {
    this.#ort = ort;
    this.#pool = pool;
  }

  upload(spec: Spec, data: TypedArray): OrtBuffer {
    const buffer = this.#pool.take(spec);
    this.#move(buffer.address, data, buffer.byteLength);
    return buffer;
  }

  async download(buffer: OrtBuffer): Promise<TypedArray> {
    return this.downloadSync(buffer);
  }

  downloadSync(buffer: OrtBuffer): TypedArray {
    const data = newArray(buffer.spec);
    this.#move(data, buffer.address, buffer.byteLength);
    return data;
  }

  window(buffer: OrtBuffer, offset: number, spec: Spec): OrtBuffer {
    return this.#pool.window(buffer, offset, spec);
  }

  write(target: OrtBuffer, offset: number, source: OrtBuffer): OrtBuffer {
    const own = target.uses > 1 ? this.#pool.replaceByCopy(target) : target;
    this.#pool.forgetPrepared(own);
    const skipped = offset * (own.byteLength / own.spec.size);
    this.#move(own.address + BigInt(skipped), source.address, source.byteLength);
    return own;
  }

  supersede(old: OrtBuffer): void {
    this.free(old);
  }

  retain(buffer: OrtBuffer): void {
    retained(buffer);
  }

  free(buffer: OrtBuffer): void {
    this.#pool.free(buffer);
  }

  compile(graph: Graph): Executable<OrtBuffer> {
    const guarded = withGuardedState(graph, { guardsWholes: false });
    const checked = withFaultCode(guarded);
    if (!checked) return this.#executableOf(guarded);
    const executable = this.#executableOf(checked);
    const withCode = (options: RunOptions) => ({ ...options, outputs: options.outputs?.concat(graph.outputs.length) });
    return {
      run: async (inputs, options) => this.#withoutFaultCode(await executable.run(inputs, withCode(options))),
      runSync: (inputs, options) => this.#withoutFaultCode(executable.runSync(inputs, options && withCode(options))),
      free: () => executable.free(),
    };
  }

  async synchronize(): Promise<void> {}

  #withoutFaultCode(outputs: Value<OrtBuffer>[]): Value<OrtBuffer>[] {
    const last = outputs.at(-1) as OrtBuffer | HostArray;
    const faultCode = (isBuffer(last) ? this.downloadSync(last) : last.data)[0] as number;
    for (const output of outputs.splice(faultCode === 0 ? -1 : 0)) if (isBuffer(output)) this.free(output);
    throwIfFault(faultCode);
    return outputs;
  }

  #executableOf(graph: Graph): Executable<OrtBuffer> {
    // It stores every intermediate, even one that only repeats a value.
    for (const node of graph.nodes) if (node.op !== "input") this.#pool.withRoom(() => requireHostMemory(node));
    const { model: plain, parameters, preparations, shapes } = emitOnnx(graph, this.#blockWidthFor(graph));
    const patches = findPatches(plain, successionsOf(graph) ?? []);
    const steps = patches.flatMap(({ input, steps }) =>
      steps.map((name) => ({ name, spec: specOf((graph.inputs[input] as Node).dtype, shapes.get(name) as Shape) })),
    );
    const model = {
      ...plain,
      outputs: [...plain.outputs, ...steps.map(({ name, spec }) => ({ name, dtype: spec.dtype }))],
    };
    const outputSpecs = [
      ...graph.outputs.map(({ dtype, shape }) => specOf(dtype, shape)),
      ...steps.map(({ spec }) => spec),
    ];
    const { session, uses } = this.#sessionFor(encodeOnnx(model));
    const executable = new OrtExecutable(this.#ort, this.#pool, {
      handle: session,
      inputs: model.inputs,
      fixedInputs: parameters.map(({ dtype, shape, data }) => this.upload(specOf(dtype, shape), data)),
      outputs: model.outputs,
      outputSpecs,
      close: () => uses.release(),
    });
    const patching = patches.length === 0 ? executable : new Patching(executable, this.#pool, patches, outputSpecs);
    const compiled = preparations.map(({ input, how }) => ({ input, how: this.#executableOf(how) }));
    return compiled.length === 0 ? patching : new Preparing(patching, this.#pool, compiled);
  }

  #blockWidthFor({ nodes }: Graph): number | undefined {
    if (!nodes.some(({ op }) => op === "convolve")) return undefined;
    this.#blocking ??= { width: blockWidthOf(this.#ort) };
    return this.#blocking.width;
  }

  #sessionFor(model: Uint8Array): { session: Pointer; uses: Uses } {
    const key = Buffer.from(model).toString("latin1");
    const known = this.#sessions.get(key);
    known?.uses.retain();
    if (known) return known;

    const session = createPlainSession(this.#ort, model);
    const release = this.#ort.owe("ReleaseSession", session);
    const uses = new Uses(() => {
      this.#sessions.delete(key);
      release();
    });
    this.#sessions.set(key, { session, uses });
    return { session, uses };
  }
}
