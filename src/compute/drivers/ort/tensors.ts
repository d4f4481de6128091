import { libc, type NativeFunction } from "../../../host/native.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import { newArray, requireHostMemory } from "../../array/memory.js";
import { type Spec, specOf } from "../../array/shape.js";
import { Uses } from "../../async/lifetime.js";
import type { Kernel, Tensors } from "../../driver.js";
import type { Graph } from "../../graph/node.js";
import { throwIfFault, withFaultCode } from "../../graph/requirements.js";
import { encodeOnnx } from "../../onnx/encode.js";
import type { Ort, Pointer } from "./api.js";
import { type Block, Blocks } from "./blocks.js";
import { emitOnnx } from "./emit.js";
import { createPlainSession, encodeNames } from "./session.js";

/** Tensors in host memory. Every operation is done by the time it returns. */
export class OrtTensors implements Tensors<Block> {
  readonly dtypes = TENSOR_DTYPES;
  readonly #ort: Ort;
  readonly #blocks: Blocks;
  readonly #move: NativeFunction = libc("void *memmove(void *target, const void *source, size_t length)");
  /** By encoded model. Kernels that differ only in their shapes share one, since each takes half a millisecond to make. */
  readonly #sessions = new Map<string, { session: Pointer; uses: Uses }>();

  constructor(ort: Ort) {
    this.#ort = ort;
    this.#blocks = new Blocks(ort);
  }

  upload(spec: Spec, data: TypedArray): Block {
    const block = this.#blocks.take(spec);
    this.#move(block.address, data, block.byteLength);
    return block;
  }

  async download(block: Block): Promise<TypedArray> {
    return this.downloadSync(block);
  }

  downloadSync(block: Block): TypedArray {
    const data = newArray(block.spec);
    this.#move(data, block.address, block.byteLength);
    return data;
  }

  window(block: Block, offset: number, spec: Spec): Block {
    return this.#blocks.window(block, offset, spec);
  }

  write(target: Block, offset: number, source: Block): Block {
    const skipped = offset * (target.byteLength / target.spec.size);
    this.#move(target.address + BigInt(skipped), source.address, source.byteLength);
    return target;
  }

  supersede(old: Block): void {
    this.free(old);
  }

  free(block: Block): void {
    this.#blocks.free(block);
  }

  compile(graph: Graph): Kernel<Block> {
    const checked = withFaultCode(graph);
    if (!checked) return this.#kernel(graph);
    const kernel = this.#kernel(checked);
    return {
      run: (inputs) => {
        const outputs = kernel.run(inputs);
        const faultCode = this.downloadSync(outputs.at(-1) as Block)[0] as number;
        for (const block of outputs.splice(faultCode === 0 ? -1 : 0)) this.free(block);
        throwIfFault(faultCode);
        return outputs;
      },
      free: kernel.free,
    };
  }

  async synchronize(): Promise<void> {}

  close(): void {
    this.#blocks.clear();
  }

  #kernel(graph: Graph): Kernel<Block> {
    const ort = this.#ort;
    const blocks = this.#blocks;
    // It stores every intermediate, even one that only repeats a value.
    for (const node of graph.nodes) if (node.op !== "input") requireHostMemory(node);
    const { model, parameters } = emitOnnx(graph);
    const { session, uses } = this.#sessionFor(encodeOnnx(model));
    const fixed = parameters.map(({ dtype, shape, data }) => this.upload(specOf(dtype, shape), data));
    const specs = graph.outputs.map(({ dtype, shape }) => specOf(dtype, shape));
    const inputNames = encodeNames(model.inputs.map(({ name }) => name));
    const outputNames = encodeNames(model.outputs.map(({ name }) => name));
    const feeds = BigUint64Array.from([...graph.inputs.map(() => 0n), ...fixed.map(({ value }) => value)]);
    const fetches = new BigUint64Array(specs.length);
    const { Run } = ort.api;

    return {
      run(inputs) {
        for (let index = 0; index < inputs.length; index++) feeds[index] = (inputs[index] as Block).value;
        const outputs = specs.map((spec, index) => {
          const block = blocks.take(spec);
          fetches[index] = block.value;
          return block;
        });
        const status = Run(session, null, inputNames, feeds, feeds.length, outputNames, specs.length, fetches);
        if (!status) return outputs;
        for (const block of outputs) blocks.free(block);
        throw ort.errorOf(status);
      },
      free() {
        for (const block of fixed) blocks.free(block);
        uses.release();
      },
    };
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
