import { onAbort } from "../../../common/async.js";
import { koffi, type NativeFunction, offThread } from "../../../host/native.js";
import type { Ort, Pointer, Status } from "./api.js";

/** Names in the form that `Run` takes. The texts follow the pointers in one buffer, and so live as long as they do. */
export function encodeNames(names: readonly string[]): BigUint64Array {
  const texts = names.map((name) => Buffer.from(`${name}\0`));
  const memory = new Uint8Array(Buffer.concat([Buffer.alloc(8 * names.length), ...texts]));
  const pointers = new BigUint64Array(memory.buffer, 0, names.length);
  let next = 8 * names.length;
  for (const [index, { length }] of texts.entries()) {
    pointers[index] = koffi().address(memory.subarray(next));
    next += length;
  }
  return pointers;
}

/** The array comes from Node's pool, which is much faster than allocating a small one. */
export function pointerArray(pointers: readonly Pointer[]): BigUint64Array {
  const { buffer, byteOffset } = Buffer.allocUnsafe(8 * pointers.length);
  const array = new BigUint64Array(buffer, byteOffset, pointers.length);
  array.set(pointers);
  return array;
}

/** The OrtValues that a run has left in a binding. The caller must release each. */
export function boundOutputs(ort: Ort, binding: Pointer): Pointer[] {
  const list = pointerArray([0n]);
  const count = ort.count(ort.api.GetBoundOutputValues, binding, ort.allocator, list);
  const values: Pointer[] = koffi().decode(list[0], "void *", count);
  ort.check(ort.api.AllocatorFree(ort.allocator, list[0]));
  return values;
}

const NO_OPTIMIZATIONS = 0;

/** A session for a graph of our own, which runs it exactly as written. */
export function createPlainSession(ort: Ort, model: Uint8Array): Pointer {
  const { api } = ort;
  const options = ort.get(api.CreateSessionOptions);
  try {
    ort.check(api.DisablePerSessionThreads(options));
    // The rewrites assume real numbers, so they could change a cast, a rounding or a NaN.
    ort.check(api.SetSessionGraphOptimizationLevel(options, NO_OPTIMIZATIONS));
    // The `Arena`, which could not shrink around a session's constants.
    ort.check(api.AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    ort.check(api.AddSessionConfigEntry(options, "session.use_device_allocator_for_initializers", "1"));
    ort.check(api.DisableCpuMemArena(options));
    ort.check(api.DisableMemPattern(options));
    return ort.get(api.CreateSessionFromArray, ort.env, model, model.length, options);
  } finally {
    api.ReleaseSessionOptions(options);
  }
}

/** Gives an OrtValue, which the caller must release. */
export function runWithoutInputs(ort: Ort, session: Pointer, output: string, options: Pointer | null = null): Pointer {
  return ort.get(ort.api.Run, session, options, null, null, 0, encodeNames([output]), 1);
}

/** How to stop each of the calls that are running off this thread. */
const running = new Map<Pointer, () => void>();

// An exit waits for libuv's threads, so a long inference would hold it up.
process.once("exit", () => {
  for (const terminate of running.values()) terminate();
});

/** Calls `Run` or `RunWithBinding` off the event loop. An abort stops it before its next node. */
export async function runOffThread(
  ort: Ort,
  run: NativeFunction,
  [session, ...args]: [session: Pointer, ...unknown[]],
  signal: AbortSignal | undefined,
): Promise<Status> {
  const options = ort.get(ort.api.CreateRunOptions);
  const release = ort.owe("ReleaseRunOptions", options);
  const terminate = () => ort.check(ort.api.RunOptionsSetTerminate(options));
  const stopListening = onAbort(signal, terminate);
  running.set(options, terminate);
  try {
    return await offThread<Status>(run, session, options, ...args);
  } finally {
    stopListening();
    running.delete(options);
    release();
  }
}
