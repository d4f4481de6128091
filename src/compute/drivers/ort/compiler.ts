import { requireHostMemory } from "../../array/memory.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import type { HostArray } from "../../array/values.js";
import { share, Uses } from "../../async/lifetime.js";
import { type Executable, isBuffer, type RunOptions, type Value } from "../../driver.js";
import type { Graph, Node } from "../../graph/node.js";
import { throwIfFault, withFaultCode } from "../../graph/requirements.js";
import { successionsOf, withGuardedState } from "../../graph/state.js";
import { encodeOnnx, type OnnxGraph } from "../../onnx/encode.js";
import type { Ort, Pointer } from "./api.js";
import { blockWidthOf } from "./blocked.js";
import { type BufferPool, elementsOf, type OrtBuffer } from "./buffers.js";
import { type Emitted, emitOnnx } from "./emit.js";
import { OrtExecutable } from "./executable.js";
import { findPatches, type Patch, patching } from "./patches.js";
import { preparing } from "./prepared.js";
import { createPlainSession } from "./session.js";

/** Turns graphs into executables, each over a session of ONNX Runtime. */
export class OrtCompiler {
  readonly #ort: Ort;
  readonly #pool: BufferPool;
  /** By encoded model. Graphs that differ only in their shapes share one, since each takes half a millisecond to make. */
  readonly #sessions = new Map<string, { handle: Pointer; uses: Uses }>();
  /** Asked once. The runtime has no width on a processor that it has no blocked kernels for. */
  #blocking?: { width: number | undefined };

  constructor(ort: Ort, pool: BufferPool) {
    this.#ort = ort;
    this.#pool = pool;
  }

  compile(graph: Graph): Executable<OrtBuffer> {
    const guarded = withGuardedState(graph, { guardsWholes: false });
    const checked = withFaultCode(guarded);
    return checked
      ? this.#throwingFaults(this.#executableOf(checked), graph.outputs.length)
      : this.#executableOf(guarded);
  }

  /** Takes the fault code off the outputs of each run, and throws unless it is 0. */
  #throwingFaults(executable: Executable<OrtBuffer>, codePosition: number): Executable<OrtBuffer> {
    const withCode = (options: RunOptions) => ({ ...options, outputs: options.outputs?.concat(codePosition) });
    const withoutCode = (outputs: Value<OrtBuffer>[]) => {
      const last = outputs.at(-1) as OrtBuffer | HostArray;
      const faultCode = (isBuffer(last) ? elementsOf(last) : last.data)[0] as number;
      for (const output of outputs.splice(faultCode === 0 ? -1 : 0)) if (isBuffer(output)) this.#pool.free(output);
      throwIfFault(faultCode);
      return outputs;
    };
    return {
      run: async (inputs, options) => withoutCode(await executable.run(inputs, withCode(options))),
      runSync: (inputs, options) => withoutCode(executable.runSync(inputs, options && withCode(options))),
      free: () => executable.free(),
    };
  }

  #executableOf(graph: Graph): Executable<OrtBuffer> {
    const pool = this.#pool;
    // The runtime stores every intermediate, even one that only repeats a value.
    for (const node of graph.nodes) if (node.op !== "input") pool.withRoom(() => requireHostMemory(node));
    const emitted = emitOnnx(graph, this.#blockWidthFor(graph));
    const patches = findPatches(emitted.model, successionsOf(graph) ?? []);
    const { model, outputSpecs } = withStepsAsOutputs(graph, emitted, patches);
    const plain = this.#load(model, emitted.parameters, outputSpecs);
    const patched = patches.length === 0 ? plain : patching(plain, pool, patches, outputSpecs);
    const preparations = emitted.preparations.map(({ input, how }) => ({ input, how: this.#executableOf(how) }));
    return preparations.length === 0 ? patched : preparing(patched, pool, preparations);
  }

  #load(model: OnnxGraph, parameters: readonly HostArray[], outputSpecs: readonly Spec[]): OrtExecutable {
    const { handle, uses } = this.#sessionFor(encodeOnnx(model));
    return new OrtExecutable(this.#ort, this.#pool, {
      handle,
      inputs: model.inputs,
      fixedInputs: parameters.map(({ dtype, shape, data }) => this.#pool.upload(specOf(dtype, shape), data)),
      outputs: model.outputs,
      outputSpecs,
      close: () => uses.release(),
    });
  }

  #blockWidthFor({ nodes }: Graph): number | undefined {
    if (!nodes.some(({ op }) => op === "convolve")) return undefined;
    this.#blocking ??= { width: blockWidthOf(this.#ort) };
    return this.#blocking.width;
  }

  #sessionFor(model: Uint8Array): { handle: Pointer; uses: Uses } {
    return share(this.#sessions, Buffer.from(model).toString("latin1"), (forget) => {
      const handle = createPlainSession(this.#ort, model);
      const release = this.#ort.owe("ReleaseSession", handle);
      const uses = new Uses(() => {
        forget();
        release();
      });
      return { handle, uses };
    });
  }
}

/** A run can choose the memory only of an output, so each step of a patch becomes one. */
function withStepsAsOutputs(
  graph: Graph,
  { model, shapes }: Emitted,
  patches: readonly Patch[],
): { model: OnnxGraph; outputSpecs: Spec[] } {
  const steps = patches.flatMap(({ input, steps }) =>
    steps.map((name) => ({ name, dtype: (graph.inputs[input] as Node).dtype, shape: shapes.get(name) as Shape })),
  );
  return {
    model: { ...model, outputs: [...model.outputs, ...steps.map(({ name, dtype }) => ({ name, dtype }))] },
    outputSpecs: [...graph.outputs, ...steps].map(({ dtype, shape }) => specOf(dtype, shape)),
  };
}
