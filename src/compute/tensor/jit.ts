/// <reference lib="esnext.disposable" preserve="true" />
import { LRUCache } from "lru-cache";
import { usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { disposedError } from "../async/lifetime.js";
import { Compiled, inlined, record } from "./compiled.js";
import { signatureOf } from "./nested.js";
import type { Tensor } from "./tensor.js";
import { Trace } from "./trace.js";
import type { View } from "./view.js";

/** About what a runtime keeps for a small compiled program. */
const PROGRAM_BYTES = 128 * 1024;

export interface JitOptions {
  /** How many compiled graphs to keep. The default is 32. */
  cacheSize?: number;
}

export type Jitted<Args extends unknown[], Result> = ((...args: Args) => Result) &
  Disposable & {
    /** How many compiled graphs it holds. */
    readonly cached: number;
    /** Frees the graphs. Harmless to call again. */
    dispose(): void;
  };

/**
 * Compiles a function of tensors into one program. The function runs only when its arguments have new shapes, dtypes or
 * plain values, and then on stand-ins that have no values. Tensors from outside it are read afresh at every call.
 */
export function jit<Args extends unknown[] = Tensor[], Result = Tensor>(
  fn: (...args: Args) => Result,
  options: JitOptions = {},
): Jitted<Args, Result> {
  if (typeof fn !== "function")
    throw usageError(`expected a function, but got ${describe(fn)}`, "Write jit((x) => …).");
  checkOptionNames(options, ["cacheSize"]);
  const cache = new GraphCache(parseWhole(options.cacheSize ?? 32, "cacheSize", 1));
  const jitted = (...args: Args): Result => {
    if (cache.disposed) throw disposedError("jit function");
    const outer = Trace.current;
    if (outer) return inlined(record(fn, args), outer) as Result;
    const views: View[] = [];
    const key = signatureOf(args, views);
    return (cache.get(key) ?? cache.add(key, new Compiled(record(fn, args)), jitted)).run(views) as Result;
  };
  const dispose = () => cache.dispose();
  Object.defineProperty(jitted, "cached", { get: () => cache.size });
  return Object.assign(jitted, { dispose, [Symbol.dispose]: dispose }) as Jitted<Args, Result>;
}

class GraphCache {
  disposed = false;
  readonly #entries: LRUCache<string, { compiled: Compiled; disown(): void }>;

  constructor(size: number) {
    this.#entries = new LRUCache({
      // Unlike `max`, this allocates nothing in advance.
      maxSize: size,
      sizeCalculation: () => 1,
      dispose(entry) {
        entry.disown();
        entry.compiled.free();
      },
    });
  }

  get size(): number {
    return this.#entries.size;
  }

  get(key: string): Compiled | undefined {
    const compiled = this.#entries.get(key)?.compiled;
    return compiled?.isStale ? undefined : compiled;
  }

  /** The graph goes when it is evicted, when its Accelerator ends, or when `handle` is collected. */
  add(key: string, compiled: Compiled, handle: object): Compiled {
    const disown = compiled.context.adopt({ dispose: () => this.#entries.delete(key) }, handle, PROGRAM_BYTES);
    this.#entries.set(key, { compiled, disown });
    return compiled;
  }

  dispose(): void {
    this.disposed = true;
    this.#entries.clear();
  }
}
