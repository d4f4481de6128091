import { setFlagsFromString } from "node:v8";
import { createContext, runInContext } from "node:vm";

let collector: object | undefined;

/**
 * A full collection, after which every WeakRef to what it has collected is empty. It need not wait for the event loop.
 */
export function collectGarbage(): void {
  collector ??= contextWithGc();
  // A WeakRef keeps its target until a queue of microtasks has been run. This context has a queue of its own.
  runInContext("", collector);
  runInContext("gc()", collector);
}

function contextWithGc(): object {
  for (;;) {
    setFlagsFromString("--expose-gc");
    const context = createContext({}, { microtaskMode: "afterEvaluate" });
    if (!globalThis.gc) setFlagsFromString("--no-expose-gc");
    // The flag is the whole process's, so another thread may have put it back in between.
    if (runInContext("typeof gc", context) === "function") return context;
  }
}

/**
 * A FinalizationRegistry that may call native code. V8 still runs finalizers in a worker that is being terminated,
 * where koffi would end the process on binding a function. Node runs no immediate there.
 */
export function nativeFinalizer<Held>(finalize: (held: Held) => void): FinalizationRegistry<Held> {
  return new FinalizationRegistry((held) => setImmediate(finalize, held).unref());
}
