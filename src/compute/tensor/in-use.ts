import { ChipmuxError } from "../../common/errors.js";
import type { DeviceStorage } from "./storage.js";

// A tensor is in use by an asynchronous call from when that is made until it settles. The queue of the device keeps
// such calls from each other, and these checks keep everything else from them.

let isInRunningCall = false;

export async function markingInUse<T>(
  reads: readonly DeviceStorage[],
  writes: readonly DeviceStorage[],
  call: () => Promise<T>,
): Promise<T> {
  const count = (change: number) => {
    for (const storage of reads) storage.readers += change;
    for (const storage of writes) storage.writers += change;
  };
  count(1);
  try {
    return await call();
  } finally {
    count(-1);
  }
}

/** For the synchronous steps of a call that the queue has started. */
export function asRunningCall<T>(steps: () => T): T {
  isInRunningCall = true;
  try {
    return steps();
  } finally {
    isInRunningCall = false;
  }
}

export function requireNoWriter({ writers }: DeviceStorage): void {
  if (writers > 0 && !isInRunningCall) throw stillInUse("changed");
}

export function requireNotInUse(storage: DeviceStorage): void {
  requireNoWriter(storage);
  if (storage.readers > 0 && !isInRunningCall) throw stillInUse("read");
}

function stillInUse(how: string): ChipmuxError {
  const fix = "Await that call first, or make this one with a jit function's `async` too.";
  return new ChipmuxError("STILL_IN_USE", `that tensor is being ${how} by an asynchronous call`, fix);
}
