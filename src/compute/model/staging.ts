import type { TypedArray } from "../array/dtype.js";
import { newArray } from "../array/memory.js";
import { specOf } from "../array/shape.js";
import type { HostArray, ModelValue } from "../array/values.js";

const MOST_SPARE_ARRAYS = 8;

/**
 * Private copies of the inputs of asynchronous calls, since the caller could change, shrink or transfer theirs meanwhile.
 * A few are kept for the next call, because faulting in fresh pages takes several times as long as the copy.
 */
export class Staging {
  readonly #spare: HostArray[] = [];

  copy(value: ModelValue): ModelValue {
    if (Array.isArray(value)) return value.map((item) => this.copy(item));
    if (!isNumeric(value)) return value;
    const { dtype, shape, data } = value;
    const index = this.#spare.findIndex((spare) => spare.dtype === dtype && spare.data.length === data.length);
    const own: TypedArray =
      index < 0 ? newArray(specOf(dtype, shape)) : (this.#spare.splice(index, 1)[0] as HostArray).data;
    (own as Uint8Array).set(data as Uint8Array);
    return { dtype, shape, data: own };
  }

  takeBack(copies: readonly ModelValue[]): void {
    for (const copy of copies) if (isNumeric(copy) && this.#spare.push(copy) > MOST_SPARE_ARRAYS) this.#spare.shift();
  }

  clear(): void {
    this.#spare.length = 0;
  }
}

function isNumeric(value: ModelValue): value is HostArray {
  return value !== null && "data" in value && !Array.isArray(value.data);
}
