import { arrayTypeOf, type TypedArray } from "../array/dtype.js";
import { newArray } from "../array/memory.js";
import { specOf } from "../array/shape.js";
import type { HostArray, ModelValue } from "../array/values.js";

/** How many spare buffers to keep besides those of the latest call. */
const MOST_OTHER_SPARES = 8;
/** A cache that grows with each call still fits its memory for a while. */
const HEADROOM = 1.25;

/**
 * Private copies of the inputs of asynchronous calls, since the caller could change, shrink or transfer theirs meanwhile.
 * Their memory is kept for the next call, because faulting in fresh pages takes several times as long as the copy.
 */
export class Staging {
  readonly #spare: ArrayBufferLike[] = [];

  copy(value: ModelValue): ModelValue {
    if (Array.isArray(value)) return value.map((item) => this.copy(item));
    if (!isNumeric(value)) return value;
    const { dtype, shape, data } = value;
    const own: TypedArray = new (arrayTypeOf(dtype))(this.#take(data.byteLength), 0, data.length);
    (own as Uint8Array).set(data as Uint8Array);
    return { dtype, shape, data: own };
  }

  takeBack(copies: readonly ModelValue[]): void {
    const buffers = copies.filter(isNumeric).map(({ data }) => data.buffer);
    this.#spare.splice(0, this.#spare.length - MOST_OTHER_SPARES);
    this.#spare.push(...buffers);
  }

  clear(): void {
    this.#spare.length = 0;
  }

  #take(byteLength: number): ArrayBufferLike {
    const roomy = Math.ceil((byteLength * HEADROOM) / 8) * 8;
    const index = this.#spare.findIndex((spare) => spare.byteLength >= byteLength && spare.byteLength <= roomy);
    // Pages that are never touched cost nothing.
    return index < 0
      ? newArray(specOf("float64", [roomy / 8])).buffer
      : (this.#spare.splice(index, 1)[0] as ArrayBufferLike);
  }
}

function isNumeric(value: ModelValue): value is HostArray {
  return value !== null && "data" in value && !Array.isArray(value.data);
}
