import { newHostArray } from "../array/memory.js";
import type { DeviceBuffer, Tensors, Value } from "../driver.js";
import type { DeviceStorage } from "../tensor/storage.js";
import { notTraceable, Trace } from "../tensor/trace.js";
import { contiguousAs } from "../tensor/transfer.js";
import type { View } from "../tensor/view.js";

/** The buffers of the tensors that one call reads. They keep their elements, whatever then becomes of the tensors. */
export class Loans {
  readonly #held: [Tensors, DeviceBuffer][] = [];

  take(view: View): Value {
    if (Trace.current) throw notTraceable("run a model");
    const { spec, storage } = view.live();
    if (spec.size === 0) return newHostArray(spec);
    using packed = contiguousAs(view);
    const { tensors } = storage.context.device;
    const buffer = packed.buffer();
    // A window may lie in the memory of the whole.
    for (const each of new Set([buffer, (packed.storage as DeviceStorage).buffer as DeviceBuffer])) {
      tensors.retain?.(each);
      this.#held.push([tensors, each]);
    }
    return buffer;
  }

  end(): void {
    for (const [tensors, buffer] of this.#held.splice(0)) tensors.free(buffer);
  }
}
