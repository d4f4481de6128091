import { ChipmuxError } from "../../../common/errors.js";
import { koffi, libc, offThread } from "../../../host/native.js";
import type { DType } from "../../array/dtype.js";
import { newHostArray } from "../../array/memory.js";
import { type Shape, type Spec, specOf } from "../../array/shape.js";
import type { HostArray } from "../../array/values.js";
import { LARGE_COPY_BYTES, MEMCPY } from "../host-memory.js";

// Arrays as they cross to Python and back.

/** Memory of Python's, which lasts until the next call on the same thread. */
export type Borrowed = [address: number, byteLength: number, shape: Shape];

export function addressOf({ data }: HostArray): bigint {
  return koffi().address(data);
}

/** @param expected The spec that it should have, where that is known before the run. */
export function arrayFor([, byteLength, shape]: Borrowed, dtype: DType, expected?: Spec): HostArray {
  const array = newHostArray(expected ?? specOf(dtype, shape));
  if (array.data.byteLength === byteLength) return array;
  const message = `expected qb Runtime to give ${dtype}[${array.shape}], but got ${byteLength} bytes as [${shape}]`;
  throw new ChipmuxError("COMPUTE_FAILED", message, "Compile the model again.");
}

export function copySync([address, byteLength]: Borrowed, array: HostArray): HostArray {
  libc(MEMCPY)(array.data, BigInt(address), byteLength);
  return array;
}

export async function copy(borrowed: Borrowed, array: HostArray): Promise<HostArray> {
  const [address, byteLength] = borrowed;
  if (byteLength < LARGE_COPY_BYTES) return copySync(borrowed, array);
  await offThread(libc(MEMCPY), array.data, BigInt(address), byteLength);
  return array;
}
