import { ChipmuxError } from "../common/errors.js";
import { arrayLength, arrayTypeOf, byteLengthOf, type TypedArray } from "./dtype.js";
import type { Spec } from "./shape.js";

/** Asking the kernel what is free costs more than allocating this much. */
const SMALL_BYTES = 32 * 1024 * 1024;

/** Refuses what does not fit in the host's memory. The kernel would grant it, and kill the process on first use. */
export function allocateOnHost<T>({ dtype, size, key }: Spec, allocate: (byteLength: number) => T): T {
  const byteLength = byteLengthOf(dtype, size);
  const refuse = (reason: string, cause?: unknown) => {
    const fix = "Dispose of what is no longer needed, or work in smaller parts.";
    return new ChipmuxError("OUT_OF_MEMORY", `${key} needs ${byteLength} bytes, but ${reason}`, fix, { cause });
  };
  const available = byteLength > SMALL_BYTES ? process.availableMemory() : byteLength;
  if (byteLength > available) throw refuse(`${available} are available`);
  try {
    return allocate(byteLength);
  } catch (error) {
    throw refuse("this process cannot allocate that many at once", error);
  }
}

export function newArray(spec: Spec): TypedArray {
  return allocateOnHost(spec, () => new (arrayTypeOf(spec.dtype))(arrayLength(spec.dtype, spec.size)));
}
