import { usageError } from "../common/errors.js";
import { describe } from "./array/describe.js";
import { Context } from "./device/context.js";
import { Device } from "./device/device.js";
import { DeviceHandle } from "./device-handle.js";
import type { AcceleratorLike } from "./tensor/types.js";

/** Several devices that run each program together, partitioned by XLA. What it has made ends with it. */
export class Mesh extends DeviceHandle {
  /** The ids of its devices, in the order in which a tensor is split over them. */
  readonly devices: readonly string[];

  /**
   * The devices stay open for as long as the Mesh does, even if their Accelerators are disposed of.
   * @param accelerators TPUs, GPUs or other devices of one PJRT plugin, each once.
   */
  constructor(accelerators: readonly AcceleratorLike[]) {
    const members = parseMembers(accelerators);
    super(Device.join(members));
    this.devices = Object.freeze(members.map(({ id }) => id));
  }

  /** How many devices it has. */
  get size(): number {
    return this.devices.length;
  }
}

function parseMembers(given: unknown): Device[] {
  if (Array.isArray(given) && given.length > 0) return Array.from(given, (member) => Context.of(member).device);
  const message = `expected a list of one or more Accelerators, but got ${describe(given)}`;
  throw usageError(message, 'Write new Mesh([new Accelerator("tpu:0"), new Accelerator("tpu:1")]).');
}
