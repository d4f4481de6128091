import { ChipmuxError } from "../../common/errors.js";
import type { DeviceStorage } from "./storage.js";

// An asynchronous call claims the tensors that it uses, from when it is made until it settles. The device's queue keeps
// such calls from each other, and these checks keep everything else from them.

let isClaimantsTurn = false;

export async function claiming<T>(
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
export function asClaimant<T>(steps: () => T): T {
  isClaimantsTurn = true;
  try {
    return steps();
  } finally {
    isClaimantsTurn = false;
  }
}

export function requireNoWriter({ writers }: DeviceStorage): void {
  if (writers > 0 && !isClaimantsTurn) throw stillInUse("changed");
}

export function requireNoClaim(storage: DeviceStorage): void {
  requireNoWriter(storage);
  if (storage.readers > 0 && !isClaimantsTurn) throw stillInUse("read");
}

function stillInUse(how: string): ChipmuxError {
  const fix = "Await that call first, or make this one with a jit function's `async` too.";
  return new ChipmuxError("STILL_IN_USE", `that tensor is being ${how} by an asynchronous call`, fix);
}
