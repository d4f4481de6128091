import { ChipmuxError } from "../../common/errors.js";
import type { DeviceStorage } from "./storage.js";

// A tensor is in use from when an asynchronous call is made with it until that call settles. The device's queue keeps
// asynchronous calls apart. These checks refuse any other use that would conflict with one.

let isInRunningCall = false;

/** Switches the checks off for the synchronous steps of a call that the queue has started. */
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
