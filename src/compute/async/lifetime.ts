/// <reference lib="esnext.disposable" preserve="true" />
import { ChipmuxError } from "../../common/errors.js";

/** Lets `using` call `dispose`. */
export abstract class DisposableBase implements Disposable {
  abstract dispose(): void;

  [Symbol.dispose](): void {
    this.dispose();
  }
}

/** Counts the uses of something native, so that it outlives every call that needs it. Its maker has the first use. */
export class Uses {
  #count = 1;
  readonly #free: () => void;

  constructor(free: () => void) {
    this.#free = free;
  }

  get isSole(): boolean {
    return this.#count === 1;
  }

  retain(): void {
    this.#count++;
  }

  release(): void {
    if (--this.#count === 0) this.#free();
  }
}

/** Keeps each of `held` alive until `work` has settled. */
export async function retaining<T>(held: readonly Uses[], work: () => Promise<T>): Promise<T> {
  for (const uses of held) uses.retain();
  try {
    return await work();
  } finally {
    for (const uses of held) uses.release();
  }
}

/**
 * The value under `key`, which is made if there is none. The caller gets one of its `uses`.
 * @param make The value that it makes must call `forget` when its last use ends.
 */
export function share<Key, Value extends { uses: Uses }>(
  values: Map<Key, Value>,
  key: Key,
  make: (forget: () => void) => Value,
): Value {
  const known = values.get(key);
  known?.uses.retain();
  const value = known ?? make(() => values.delete(key));
  values.set(key, value);
  return value;
}

export function disposedError(what: string): ChipmuxError {
  const fix = "Use it before `dispose` is called on it or on its Accelerator, and before its `using` or `scope` ends.";
  return new ChipmuxError("DISPOSED", `expected a live ${what}, but got one that has been disposed of`, fix);
}
