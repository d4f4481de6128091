import type { VendorDevice } from "../vendor.js";
import type { NvmlDevice } from "./nvml.js";

export const CONTROL_NODE = "/dev/nvidiactl";
export const MEMORY_NODE = "/dev/nvidia-uvm";
/** Under WSL2 every GPU, of any make, is reached through this one node. */
export const WSL_NODE = "/dev/dxg";
export const DRIVER_VERSION_FILE = "/sys/module/nvidia/version";

/** A compute instance of a GPU in MIG mode. */
export interface Instance {
  uuid: string;
  /** `GI/CI`, by which its older name ends. */
  path: string;
  nvml: NvmlDevice;
}

export interface Gpu extends VendorDevice {
  /** Whether CUDA gives it a number in this process. That is not known of one that has failed. */
  counted: boolean | "unknown";
  uuid?: string;
  nvml?: NvmlDevice;
  /** In MIG mode: those that a job would get. */
  instances?: Instance[];
  /** NVML runs against a kernel other than the one that numbers our processes, as under gVisor. */
  proxied?: boolean;
}
