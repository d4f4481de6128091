import { byteLengthOf } from "../array/dtype.js";
import type { Context } from "../device/context.js";
import type { DeviceBuffer } from "../driver.js";

/** A buffer that is freed with its Accelerator, or once the storage or view that has it is collected. */
export class Allocation {
  /** Absent once it has been freed or given up. */
  buffer?: DeviceBuffer;
  readonly #context: Context;
  readonly #disown: () => void;

  constructor(context: Context, handle: object, buffer: DeviceBuffer) {
    this.buffer = buffer;
    this.#context = context;
    this.#disown = context.adopt(this, handle, byteLengthOf(buffer.spec.dtype, buffer.spec.size));
  }

  /** Leaves the buffer to the caller. */
  giveUp(): DeviceBuffer | undefined {
    const { buffer } = this;
    this.buffer = undefined;
    this.#disown();
    return buffer;
  }

  dispose(): void {
    const buffer = this.giveUp();
    if (buffer) this.#context.device.tensors.free(buffer);
  }
}
