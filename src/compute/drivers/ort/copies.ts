import { koffi, libc, offThread } from "../../../host/native.js";
import { adviceBeforeFilling, MADVISE } from "../../../host/pages.js";
import type { TypedArray } from "../../array/dtype.js";
import { type Steps, step } from "../../async/steps.js";
import { LARGE_COPY_BYTES, MEMCPY } from "../host-memory.js";
import type { Pointer } from "./api.js";

// Copies a run's outputs from the runtime's memory into typed arrays.

/** From here on, the target spans a huge page or more. */
const HUGE_COPY_BYTES = 4 * 1024 * 1024;

/** A copy that `readValue` has left for its caller, who may prefer to make it off the event loop. */
export type PendingCopy = [target: TypedArray, source: Pointer, byteLength: number];

export function* finishCopy(copy: PendingCopy): Steps<void> {
  const [target, , byteLength] = copy;
  if (byteLength < LARGE_COPY_BYTES) return void libc(MEMCPY)(...copy);
  if (byteLength >= HUGE_COPY_BYTES)
    for (const advice of adviceBeforeFilling(koffi().address(target), byteLength)) yield* slowCall(MADVISE, advice);
  yield* slowCall(MEMCPY, copy);
}

function slowCall(declaration: string, args: readonly unknown[]): Steps<unknown> {
  const native = libc(declaration);
  return step(
    () => native(...args),
    () => offThread(native, ...args),
  );
}
