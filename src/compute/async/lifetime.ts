import { ChipmuxError } from "../../common/errors.js";

/** Counts the users of something native, so that it outlives every call that is using it. Its maker is the first. */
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

export function disposedError(what: string): ChipmuxError {
  const fix = "Use it before `dispose` is called on it or on its Accelerator, and before its `using` or `scope` ends.";
  return new ChipmuxError("DISPOSED", `expected a live ${what}, but got one that has been disposed of`, fix);
}
