import { getHeapStatistics } from "node:v8";
import { collectGarbage, nativeFinalizer } from "../../host/garbage.js";

export interface Resource {
  dispose(): void;
}

/** What even the smallest resource costs: our objects, the runtime's objects and a page. */
const OVERHEAD_BYTES = 8192;
const LEAST_SLACK_BYTES = 128 * 1024 * 1024;
const MOST_YOUNG = 1024;

interface Holding {
  owner: object;
  /** Absent once it has been disposed of. */
  resource?: Resource;
  /** The object that keeps the resource in use. It is held strongly while the holding is young, and weakly afterwards. */
  handle?: object;
  weakHandle?: WeakRef<object>;
}

/** Shared by all devices and never dropped, since a registry that is itself collected calls nothing. */
const collected = nativeFinalizer<Holding>(({ resource }) => resource?.dispose());

/**
 * Lists everything that this thread has on a device, so that what the user drops is freed too. V8 alone would not do:
 * it sees only small objects, and runs no finalizer in a loop that never yields.
 */
export class Holdings {
  /** Most tensors are disposed of within moments, and so are spared the cost of a weak reference. */
  #young: Holding[] = [];
  readonly #aged = new Set<Holding>();
  #isAgingDue = false;
  #bytes = 0;
  #limit = LEAST_SLACK_BYTES;

  /** @returns A function for `resource` to call once it has been disposed of. */
  add(owner: object, resource: Resource, handle: object, byteLength: number): () => void {
    const holding: Holding = { owner, resource, handle, weakHandle: undefined };
    this.#bytes += byteLength + OVERHEAD_BYTES;
    if (this.#young.push(holding) > MOST_YOUNG) this.#age();
    else if (!this.#isAgingDue) this.#ageSoon();
    return () => {
      if (!holding.resource) return;
      this.#bytes -= byteLength + OVERHEAD_BYTES;
      holding.resource = holding.handle = undefined;
      if (holding.weakHandle && this.#aged.delete(holding)) collected.unregister(holding);
    };
  }

  disposeOf(owner: object): void {
    for (const holding of [...this.#aged, ...this.#young]) if (holding.owner === owner) holding.resource?.dispose();
  }

  /**
   * Frees what has been dropped, but only when more is held than has ever been in use. So code that disposes of its
   * tensors pays for a collection only while it grows. The caller must keep the handle of everything that it is using.
   */
  makeRoom(): void {
    if (this.#bytes <= this.#limit) return;
    this.#age();
    collectGarbage();
    for (const { weakHandle, resource } of this.#aged) if (!weakHandle?.deref()) resource?.dispose();
    const slack = Math.max(LEAST_SLACK_BYTES, this.#bytes / 16, slackForHeap());
    this.#limit = Math.max(this.#limit, this.#bytes + slack);
  }

  #ageSoon(): void {
    this.#isAgingDue = true;
    setImmediate(() => {
      this.#isAgingDue = false;
      this.#age();
    }).unref();
  }

  #age(): void {
    for (const holding of this.#young) {
      if (!holding.handle) continue;
      holding.weakHandle = new WeakRef(holding.handle);
      collected.register(holding.handle, holding, holding);
      holding.handle = undefined;
      this.#aged.add(holding);
    }
    this.#young = [];
  }
}

/** A collection takes time in proportion to the heap, so a large one is collected less often. */
function slackForHeap(): number {
  const measure = () => 2 * getHeapStatistics().used_heap_size;
  // The objects that were just disposed of are still in the heap. Counting them would let garbage raise the limit.
  if (measure() > LEAST_SLACK_BYTES) collectGarbage();
  return measure();
}
