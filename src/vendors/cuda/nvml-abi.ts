// The numbers and layouts of nvml.h. A structure is given by its size and the offsets of its fields.

export const NVML_LIBRARY = "libnvidia-ml.so.1";

export const SUCCESS = 0;
export const NOT_SUPPORTED = 3;
export const NO_PERMISSION = 4;
export const NOT_FOUND = 6;
export const STATUS_TEXTS: Record<number, string> = {
  [NO_PERMISSION]: "no permission",
  [NOT_FOUND]: "not found",
  9: "the driver is not loaded",
  15: "the GPU has fallen off the bus",
  18: "the driver and library versions differ",
};

export const MIG_ENABLED = 1;
export const TEMPERATURE_GPU = 0;
export const TEXT_BYTES = 96;
export const VALUE_NOT_AVAILABLE = 2n ** 64n - 1n;

export const PCI_INFO = { bytes: 68, busId: 36 };
export const MEMORY_INFO = { bytes: 40, version: 2, total: 8, used: 32 };
export const PROCESS_INFO = { bytes: 24, earlyR535Bytes: 32, usedMemory: 8 };
