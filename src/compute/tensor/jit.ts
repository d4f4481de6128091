/// <reference lib="esnext.disposable" preserve="true" />
import { usageError } from "../../common/errors.js";
import { checkOptionNames } from "../../common/options.js";
import { parseWhole } from "../array/arguments.js";
import { describe } from "../array/describe.js";
import { disposedError } from "../async/lifetime.js";
import { signatureOf } from "./nested.js";
import { inlined, record } from "./recording.js";
import { Replayer } from "./replayer.js";
import { ReplayerCache } from "./replayer-cache.js";
import type { Storage } from "./storage.js";
import type { Tensor } from "./tensor.js";
import { notTraceable, Trace } from "./trace.js";
import type { View } from "./view.js";

export interface JitOptions {
  /** How many compiled graphs to keep. The default is 32. */
  cacheSize?: number;
}

export type Jitted<Args extends unknown[], Result> = ((...args: Args) => Result) &
  Disposable & {
    /** The same call, off the event loop. Until it settles, only other such calls may use a tensor that it writes. */
    async(...args: Args): Promise<Result>;
    /** How many compiled graphs it holds. */
    readonly cached: number;
    /** Frees the graphs. Harmless to call again. */
    dispose(): void;
  };

/**
 * Compiles a function of tensors into one program. The function runs only when its arguments have new shapes, dtypes or
 * plain values, and then on stand-ins that have no values. Tensors from outside it are read afresh at every call, and it
 * may change them and its arguments in place.
 */
export function jit<Args extends unknown[] = Tensor[], Result = Tensor>(
  fn: (...args: Args) => Result,
  options: JitOptions = {},
): Jitted<Args, Result> {
  if (typeof fn !== "function")
    throw usageError(`expected a function, but got ${describe(fn)}`, "Write jit((x) => …).");
  checkOptionNames(options, ["cacheSize"]);
  const cache = new ReplayerCache(parseWhole(options.cacheSize ?? 32, "cacheSize", 1));
  const replayerFor = (args: Args, views: View[]) =>
    disentangled(
      signatureOf(args, views),
      views,
      (key, bound) => cache.get(key) ?? cache.add(key, new Replayer(record(fn, args, bound)), jitted),
    );
  const jitted = (...args: Args): Result => {
    if (cache.disposed) throw disposedError("jit function");
    const outer = Trace.current;
    if (outer) return inlined(record(fn, args), outer) as Result;
    const views: View[] = [];
    return replayerFor(args, views).run(views) as Result;
  };
  const callLater = async (args: Args): Promise<Result> => {
    if (cache.disposed) throw disposedError("jit function");
    const views: View[] = [];
    return replayerFor(args, views).runLater(views) as Promise<Result>;
  };
  const async = (...args: Args): Promise<Result> => {
    if (Trace.current) throw notTraceable("make an asynchronous call");
    return callLater(args);
  };
  const dispose = () => cache.dispose();
  Object.defineProperty(jitted, "cached", { get: () => cache.size });
  return Object.assign(jitted, { async, dispose, [Symbol.dispose]: dispose }) as Jitted<Args, Result>;
}

/** Runs `fn` as one graph, as `jit` does. But `fn` is recorded at every call, and so sees its variables' current values. */
export function callTraced<Args extends unknown[], Result>(fn: (...args: Args) => Result, args: Args): Result {
  const outer = Trace.current;
  if (outer) return inlined(record(fn, args), outer) as Result;
  const views: View[] = [];
  const made: Replayer[] = [];
  const make: Obtain = (_, bound) => {
    const replayer = new Replayer(record(fn, args, bound));
    made.push(replayer);
    return replayer;
  };
  try {
    return disentangled(signatureOf(args, views), views, make).run(views) as Result;
  } finally {
    for (const replayer of made) replayer.retire();
  }
}

type Obtain = (key: string, bound: ReadonlySet<number>) => Replayer;

/**
 * The replayer for these arguments. Stand-ins do not see each other's writes. So if the function changes a storage that
 * it reaches in two ways, those arguments are *bound*: it is recorded again, with them as tensors from outside.
 */
function disentangled(signature: string, views: readonly View[], obtain: Obtain): Replayer {
  const bound = new Set<number>();
  for (let key = signature; ; ) {
    const replayer = obtain(key, bound);
    const entangled = replayer.entangledAmong(views).filter((index) => !bound.has(index));
    if (entangled.length === 0) return replayer;
    for (const index of entangled) {
      bound.add(index);
      key += ` ${index}=${identityOf(views[index] as View)}`;
    }
  }
}

const storageNumbers = new WeakMap<Storage, number>();
let storagesNumbered = 0;

/** Equal for views of the same elements. */
function identityOf({ storage, layout }: View): string {
  if (!storageNumbers.has(storage)) storageNumbers.set(storage, storagesNumbered++);
  return `${storageNumbers.get(storage)} at ${layout.offset}`;
}
