import { orUndefined } from "../common/errors.js";
import { addressInProcess, koffi, libc, offThread } from "./native.js";
import { discardPages } from "./pages.js";
import { atThreadEnd } from "./thread-end.js";

/** Gives back the memory of an array that nobody will read again, which would otherwise wait for a collection. */
export function discardArray(array: Uint8Array): void {
  if (array.length > 0) discardPages(koffi().address(array), array.length);
}

let state: "idle" | "trimming" | "wanted again" = "idle";

/**
 * Has glibc give back what has been freed, off the event loop. By itself, it keeps that in an arena for each thread.
 */
export function trimHeap(): void {
  const trim = orUndefined(() => libc("int malloc_trim(size_t keep)"));
  if (!trim) return;
  if (state !== "idle") {
    state = "wanted again";
    return;
  }
  state = "trimming";
  const finish = () => {
    const again = state === "wanted again";
    state = "idle";
    if (again) trimHeap();
  };
  offThread(trim, 0).then(finish, finish);
}

let isTrimDueAtEnd = false;

/**
 * Trims after a terminated worker has freed its memory. Call it before allocating that, since the hooks run in reverse.
 */
export function trimHeapAtThreadEnd(): void {
  const trim = addressInProcess("malloc_trim");
  if (trim && !isTrimDueAtEnd) atThreadEnd(trim, 0n);
  isTrimDueAtEnd = true;
}
