import { product } from "../../common/collections.js";
import { ChipmuxError } from "../../common/errors.js";
import { koffi } from "../../host/native.js";
import { arrayLength, arrayTypeOf, byteLengthOf, type TypedArray } from "./dtype.js";
import type { Spec } from "./shape.js";
import type { HostArray } from "./values.js";

/** Asking the kernel what is free costs about as much as allocating a megabyte, so it is done only this often. */
const BYTES_BETWEEN_CHECKS = 32 * 1024 * 1024;
let bytesSinceCheck = 0;
/** glibc takes anything larger straight from the kernel, whose pages are clear already. */
const MOST_REUSED_BYTES = 32 * 1024 * 1024;

type Sized = Pick<Spec, "dtype" | "shape">;

/** Refuses what does not fit in the host's memory. The kernel would allow it, and then kill the process on first use. */
export function requireHostMemory(array: Sized): number {
  const byteLength = byteLengthOf(array.dtype, product(array.shape));
  bytesSinceCheck += byteLength;
  if (bytesSinceCheck < BYTES_BETWEEN_CHECKS) return byteLength;
  const available = process.availableMemory();
  if (byteLength + BYTES_BETWEEN_CHECKS > available) throw outOfMemory(array, byteLength, `${available} are available`);
  bytesSinceCheck = 0;
  return byteLength;
}

export function allocateOnHost<T>(array: Sized, allocate: (byteLength: number) => T): T {
  const byteLength = requireHostMemory(array);
  try {
    return allocate(byteLength);
  } catch (error) {
    throw outOfMemory(array, byteLength, "this process cannot allocate that many at once", error);
  }
}

function outOfMemory({ dtype, shape }: Sized, byteLength: number, reason: string, cause?: unknown): ChipmuxError {
  const fix = "Dispose of what is no longer needed, or work in smaller parts.";
  return new ChipmuxError("OUT_OF_MEMORY", `${dtype}[${shape}] needs ${byteLength} bytes, but ${reason}`, fix, {
    cause,
  });
}

export function newArray(spec: Spec): TypedArray {
  return allocateOnHost(spec, () => new (arrayTypeOf(spec.dtype))(arrayLength(spec.dtype, spec.size)));
}

/** For an array that is filled before anybody sees it. Clearing memory that is used again takes as long as filling it. */
export function newUnclearedArray(spec: Spec): TypedArray {
  const byteLength = byteLengthOf(spec.dtype, spec.size);
  if (byteLength > MOST_REUSED_BYTES) return newArray(spec);
  return allocateOnHost(spec, () => new (arrayTypeOf(spec.dtype))(Buffer.allocUnsafeSlow(byteLength).buffer));
}

export function newHostArray(spec: Spec): HostArray {
  return { data: newArray(spec), dtype: spec.dtype, shape: spec.shape };
}

/** A typed array over native memory, which must outlast every use of the array. */
export function arrayAt(address: bigint, { dtype, size }: Spec): TypedArray {
  return new (arrayTypeOf(dtype))(size > 0 ? koffi().view(address, byteLengthOf(dtype, size)) : new ArrayBuffer(0));
}
