import { isMainThread } from "node:worker_threads";
import { addressInProcess, libc } from "./native.js";

// A worker that is terminated runs no more JavaScript, and the process goes on. Node does call the C functions that
// addons have left with it, so that is how such a worker lets go of what it has in native code.

const ISOLATE = "void *_ZN2v87Isolate10GetCurrentEv()";
const ADD_HOOK = "void _ZN4node25AddEnvironmentCleanupHookEPN2v87IsolateEPFvPvES3_(void *, void *, void *)";
const REMOVE_HOOK = "void _ZN4node28RemoveEnvironmentCleanupHookEPN2v87IsolateEPFvPvES3_(void *, void *, void *)";

/** Each by the function that withdraws it, together with the memory that its argument points at. */
const pending = new Map<() => void, unknown>();

function nothing(): void {}

/**
 * Has a C function called when this worker ends, after its calls on libuv's threads. The latest is called first. The
 * main thread needs none, since the process ends with it.
 * @param argument No other call of that function that is still pending may have the same.
 * @returns A function that withdraws the call. It must come before making the call oneself.
 */
export function atThreadEnd(address: bigint, argument: bigint | ArrayBufferView): () => void {
  if (isMainThread) return nothing;
  const hook = [libc(ISOLATE)(), address, argument];
  const withdraw = () => {
    if (pending.delete(withdraw)) libc(REMOVE_HOOK)(...hook);
  };
  pending.set(withdraw, argument);
  libc(ADD_HOOK)(...hook);
  return withdraw;
}

/**
 * The same for an argument that a call on another thread has yet to make. That call writes it into `slot`. Until then
 * it is null, which the function must accept.
 */
export function atThreadEndOnceMade(address: bigint): { slot: BigUint64Array; withdraw(): void } {
  // glibc's `struct __pthread_cleanup_frame`: a function, its argument, and whether to call it.
  const frame = BigUint64Array.of(address, 0n, 1n);
  const callFrame = addressInProcess("__pthread_cleanup_routine");
  return { slot: frame.subarray(1, 2), withdraw: callFrame ? atThreadEnd(callFrame, frame) : nothing };
}
