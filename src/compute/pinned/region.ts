import { isMainThread } from "node:worker_threads";
import { ChipmuxError, usageError } from "../../common/errors.js";
import { nativeFinalizer } from "../../host/garbage.js";
import { byteLengthOf, type TypedArray } from "../array/dtype.js";
import { arrayAt } from "../array/memory.js";
import type { Spec } from "../array/shape.js";
import { Uses } from "../async/lifetime.js";
import type { Context } from "../device/context.js";
import type { Device } from "../device/device.js";
import type { PinnedArgument, PinnedBlock } from "../driver.js";

/** The most that Node 20 can lay a typed array over. */
const MOST_BYTES = 2 ** 32;

/**
 * I/O that Node has under way keeps its pointer even after a detach. So the addresses last until the buffer is
 * collected.
 */
const unreferenced = nativeFinalizer<PinnedBlock>((block) => block.unmap());

/**
 * The pages behind a PinnedMemory. They last as long as its typed array can be reached, and as long as any call uses
 * them, so this object holds the array only weakly.
 */
export class PinnedRegion implements PinnedArgument {
  readonly device: Device;
  readonly spec: Spec;
  readonly block: PinnedBlock;
  readonly uses: Uses;
  disposed = false;
  /** The asynchronous calls, waiting or running, that have it as an input and as an output. */
  readers = 0;
  writers = 0;
  #buffer?: WeakRef<ArrayBuffer>;
  #disown?: () => void;
  /** The emptied buffer, once we know that no other can lie over the pages. */
  #detached?: ArrayBuffer;

  private constructor(device: Device, spec: Spec) {
    this.device = device;
    this.spec = spec;
    this.block = device.backend.pinned.allocate(spec);
    device.uses.retain();
    this.uses = new Uses(() => {
      this.block.release();
      if (this.#detached) unreferenced.register(this.#detached, this.block);
      this.#detached = undefined;
      device.uses.release();
    });
  }

  static allocate(context: Context, spec: Spec): [PinnedRegion, TypedArray] {
    const byteLength = byteLengthOf(spec.dtype, spec.size);
    if (byteLength > MOST_BYTES) {
      const message = `expected at most ${MOST_BYTES} bytes of pinned memory, but ${spec.key} has ${byteLength}`;
      throw new ChipmuxError("INVALID_SIZE", message, "Check the shape, or use several buffers.");
    }
    context.makeRoom();
    const region = new PinnedRegion(context.device, spec);
    const data = arrayAt(region.block.address, spec);
    const buffer = data.buffer as ArrayBuffer;
    if (!isMainThread) refuseTransfers(buffer);
    region.#buffer = new WeakRef(buffer);
    region.#disown = context.adopt(region, buffer, byteLength);
    return [region, data];
  }

  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.#disown?.();
    const buffer = this.#buffer?.deref();
    // From Node 22 on, `buffer.transfer()` moves the pages to another ArrayBuffer, which we cannot reach. Once ours is
    // empty or collected, there is no telling whether that has happened, and the addresses last as long as the thread.
    if (buffer && (this.spec.size === 0 || detach(buffer))) this.#detached = buffer;
    this.uses.release();
  }
}

/** What a transfer gives could be posted to another thread, and outlive the worker with which the pages end. */
function refuseTransfers(buffer: ArrayBuffer): void {
  const value = () => {
    throw usageError("a worker's pinned memory cannot be transferred", "Post a copy, such as `memory.data.slice()`.");
  };
  Object.defineProperties(buffer, { transfer: { value }, transferToFixedLength: { value } });
}

/** Empties every view of `buffer`. Node 20 has no other way to do that to memory that V8 does not own. */
function detach(buffer: ArrayBuffer): boolean {
  if (buffer.byteLength === 0) return false;
  new ReadableStream({ type: "bytes", start: (controller) => controller.enqueue(new Uint8Array(buffer)) });
  return buffer.byteLength === 0;
}
