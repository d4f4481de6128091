import { LRUCache } from "lru-cache";
import type { Replayer } from "./replayer.js";

/** About what a runtime keeps for a small executable. */
const EXECUTABLE_BYTES = 128 * 1024;

/** A jit function's replayers, by the signature of their arguments. */
export class ReplayerCache {
  disposed = false;
  readonly #entries: LRUCache<string, { replayer: Replayer; disown(): void }>;

  constructor(size: number) {
    this.#entries = new LRUCache({
      // Unlike `max`, this allocates nothing in advance.
      maxSize: size,
      sizeCalculation: () => 1,
      dispose(entry) {
        entry.disown();
        entry.replayer.uses.release();
      },
    });
  }

  get size(): number {
    return this.#entries.size;
  }

  get(key: string): Replayer | undefined {
    const replayer = this.#entries.get(key)?.replayer;
    return replayer?.isStale ? undefined : replayer;
  }

  /** The replayer goes when it is evicted, when its Accelerator ends, or when `handle` is collected. */
  add(key: string, replayer: Replayer, handle: object): Replayer {
    const disown = replayer.context.adopt({ dispose: () => this.#entries.delete(key) }, handle, EXECUTABLE_BYTES);
    this.#entries.set(key, { replayer, disown });
    return replayer;
  }

  dispose(): void {
    this.disposed = true;
    this.#entries.clear();
  }
}
