import { libc } from "../../../host/native.js";
import { TENSOR_DTYPES, type TypedArray } from "../../array/dtype.js";
import type { Spec } from "../../array/shape.js";
import type { Executable, Tensors } from "../../driver.js";
import type { Graph } from "../../graph/node.js";
import type { Ort } from "./api.js";
import { type BufferPool, elementsOf, type OrtBuffer, retained } from "./buffers.js";
import { OrtCompiler } from "./compiler.js";

const MEMMOVE = "void memmove(void *target, const void *source, size_t length)";

/** Tensors in host memory. Every operation is done by the time it returns. */
export class OrtTensors implements Tensors<OrtBuffer> {
  readonly dtypes = TENSOR_DTYPES;
  readonly slicesAtOperands = true;
  readonly #pool: BufferPool;
  readonly #compiler: OrtCompiler;

  constructor(ort: Ort, pool: BufferPool) {
    this.#pool = pool;
    this.#compiler = new OrtCompiler(ort, pool);
  }

  upload(spec: Spec, data: TypedArray): OrtBuffer {
    return this.#pool.upload(spec, data);
  }

  async download(buffer: OrtBuffer): Promise<TypedArray> {
    return this.downloadSync(buffer);
  }

  downloadSync(buffer: OrtBuffer): TypedArray {
    return elementsOf(buffer);
  }

  window(buffer: OrtBuffer, offset: number, spec: Spec): OrtBuffer {
    return this.#pool.window(buffer, offset, spec);
  }

  write(target: OrtBuffer, offset: number, source: OrtBuffer): OrtBuffer {
    const own = target.uses > 1 ? this.#pool.replaceByCopy(target) : target;
    this.#pool.forgetPrepared(own);
    const skipped = offset * (own.byteLength / own.spec.size);
    libc(MEMMOVE)(own.address + BigInt(skipped), source.address, source.byteLength);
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
    return this.#compiler.compile(graph);
  }

  async synchronize(): Promise<void> {}
}
