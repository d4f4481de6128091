import { GIB } from "../discovery.js";

export const GOOGLE_PCI_VENDOR = 0x1ae0;

/** How a generation's accelerator types, such as `v4-32`, are named and shaped. */
export interface TypeRules {
  /** The official prefix first, then its aliases. */
  prefixes: readonly [string, ...string[]];
  /** What one chip adds to the number in the name: 2 where it counts cores. */
  countPerChip: 1 | 2;
  axes: 2 | 3;
  smallestChips: number;
  mostChips: number;
  /** Up to this many chips come as one host; larger slices have four on each. */
  largestSingleHost: number;
}

export interface Generation {
  name: string;
  model: string;
  deviceId: number;
  /** Given where two generations share a device id. */
  subsystemDeviceId?: number;
  memoryBytes: number;
  /** PCI functions per chip, each with a node of its own. */
  functions: 1 | 2;
  /** How many devices, each with memory of its own, libtpu makes of one chip. */
  devicesPerChip: 1 | 2;
  /** The driver on Google's images. Discovery believes the host instead; this is for simulating one. */
  usualDriver: "accel" | "vfio";
  /** What libtpu's chip indices count along: node paths sorted as text, or PCI addresses. */
  libtpuOrder: "path" | "pci";
  /** libtpu's bounds for two neighbouring chips, and for four. */
  pairBounds: string;
  quadBounds: string;
  /** Absent where Google has published no type names. */
  types?: TypeRules;
}

const ACCEL = {
  functions: 1,
  devicesPerChip: 1,
  usualDriver: "accel",
  libtpuOrder: "path",
  pairBounds: "1,2,1",
  quadBounds: "2,2,1",
} as const;
const VFIO = { ...ACCEL, usualDriver: "vfio" } as const;
const BY_CORES = { countPerChip: 2, smallestChips: 4, largestSingleHost: 4 } as const;
const BY_CHIPS = { countPerChip: 1, axes: 2, smallestChips: 1, mostChips: 256, largestSingleHost: 8 } as const;

export const GENERATIONS: readonly Generation[] = [
  {
    ...ACCEL,
    name: "v2",
    model: "TPU v2",
    deviceId: 0x27,
    subsystemDeviceId: 0x4e,
    devicesPerChip: 2,
    memoryBytes: 16 * GIB,
    types: { ...BY_CORES, prefixes: ["v2"], axes: 2, mostChips: 256 },
  },
  {
    ...ACCEL,
    name: "v3",
    model: "TPU v3",
    deviceId: 0x27,
    subsystemDeviceId: 0x4f,
    devicesPerChip: 2,
    memoryBytes: 32 * GIB,
    types: { ...BY_CORES, prefixes: ["v3"], axes: 2, mostChips: 1024 },
  },
  { ...ACCEL, name: "v4lite", model: "TPU v4 lite", deviceId: 0x56, memoryBytes: 8 * GIB },
  {
    ...ACCEL,
    name: "v4",
    model: "TPU v4",
    deviceId: 0x5e,
    memoryBytes: 32 * GIB,
    types: { ...BY_CORES, prefixes: ["v4"], axes: 3, mostChips: 4096 },
  },
  {
    ...VFIO,
    name: "v5e",
    model: "TPU v5e",
    deviceId: 0x63,
    memoryBytes: 16 * GIB,
    // Ray and vLLM write 1,2,1, but the one report from a real v5e host has that failing and this working.
    pairBounds: "2,1,1",
    types: { ...BY_CHIPS, prefixes: ["v5litepod", "v5e", "v5lite"] },
  },
  {
    ...VFIO,
    name: "v5p",
    model: "TPU v5p",
    deviceId: 0x62,
    memoryBytes: 95 * GIB,
    types: { ...BY_CORES, prefixes: ["v5p"], axes: 3, mostChips: 8960 },
  },
  {
    ...VFIO,
    name: "v6e",
    model: "TPU v6e",
    deviceId: 0x6f,
    memoryBytes: 32 * GIB,
    types: { ...BY_CHIPS, prefixes: ["v6e", "trillium"] },
  },
  {
    ...VFIO,
    name: "tpu7x",
    model: "TPU 7x",
    deviceId: 0x76,
    memoryBytes: 192 * GIB,
    functions: 2,
    devicesPerChip: 2,
    libtpuOrder: "pci",
    types: { ...BY_CORES, prefixes: ["tpu7x", "v7x", "7x", "ironwood"], axes: 3, smallestChips: 1, mostChips: 9216 },
  },
  {
    ...VFIO,
    name: "8i",
    model: "TPU 8i",
    deviceId: 0x83,
    memoryBytes: 309e9,
    functions: 2,
    devicesPerChip: 2,
    libtpuOrder: "pci",
    pairBounds: "2,1,1",
    quadBounds: "4,1,1",
  },
  { ...VFIO, name: "8t", model: "TPU 8t", deviceId: 0x7c, memoryBytes: 231e9, libtpuOrder: "pci" },
];

/** Undefined for Google's other devices, such as its network and disk controllers. */
export function generationOf(deviceId?: number, subsystemDeviceId?: number): Generation | undefined {
  return GENERATIONS.find(
    (generation) =>
      generation.deviceId === deviceId && (generation.subsystemDeviceId ?? subsystemDeviceId) === subsystemDeviceId,
  );
}
