import { ChipmuxError } from "../common/errors.js";
import { checkOptionNames } from "../common/options.js";
import type { Environment } from "../host/host.js";
import { kindOf } from "../inventory/discovery.js";
import { retaining } from "./async/lifetime.js";
import { Context } from "./device/context.js";
import { Device } from "./device/device.js";
import { DeviceHandle } from "./device-handle.js";
import type { MemoryFigures } from "./driver.js";
import { KernelModule } from "./kernels/module.js";

export interface AcceleratorOptions {
  /** Where chipmux's settings and the enclosing lease are read from. The default is `process.env`. */
  env?: Environment;
  /** The path of the PJRT plugin, for `pjrt:N`, or in place of the one that `tpu:N` or `cuda:N` would find. */
  plugin?: string;
}

/** A device to compute on. What it has made ends with it. */
export class Accelerator extends DeviceHandle {
  readonly kind: string;
  readonly #context: Context;

  /**
   * Opens a device, and leases it unless this process already has it.
   * @param device An id, or a number that counts this process's accelerators. The CPU is never among those.
   */
  constructor(device: string | number = 0, options: AcceleratorOptions = {}) {
    checkOptionNames(options, ["env", "plugin"]);
    super(Device.open(device, options));
    this.kind = kindOf(this.id);
    this.#context = Context.of(this);
  }

  /** The device's own memory, once the tensor operations so far have run. */
  async memory(): Promise<MemoryFigures> {
    const { uses, backend } = this.#context.assertOpen().device;
    const figures = await retaining([uses], async () => backend.memory?.());
    if (figures) return figures;
    throw new ChipmuxError(
      "UNSUPPORTED",
      `${this.id} keeps no count of its memory`,
      "See `chipmux ls` for what it reports.",
    );
  }

  /** Loads a library of your own kernels, compiled for this device. */
  loadModule(path: string | URL): Promise<KernelModule> {
    return KernelModule.load(this.#context, path);
  }
}
