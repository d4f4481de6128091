import { range } from "../common/collections.js";
import { ANSWERS_FILE, type Answers, type Call, contentsOf } from "../host/answers.js";
import { NVIDIA_PCI_VENDOR } from "../vendors/cuda/discover.js";
import { CONTROL_NODE, DRIVER_VERSION_FILE, MEMORY_NODE } from "../vendors/cuda/gpu.js";
import {
  MEMORY_INFO,
  NOT_SUPPORTED,
  NVML_LIBRARY,
  PROCESS_INFO,
  SUCCESS,
  VALUE_NOT_AVAILABLE,
} from "../vendors/cuda/nvml-abi.js";
import type { Tree } from "./tree.js";

interface GpuModel {
  name: string;
  deviceId: number;
  classCode: number;
  memoryMiB: number;
}

export const H100: GpuModel = {
  name: "NVIDIA H100 80GB HBM3",
  deviceId: 0x2330,
  classCode: 0x030200,
  memoryMiB: 81_559,
};
export const RTX_4090: GpuModel = {
  name: "NVIDIA GeForce RTX 4090",
  deviceId: 0x2684,
  classCode: 0x030000,
  memoryMiB: 24_564,
};

const DRIVER_VERSION = "580.65.06";
const GPUS_PER_NUMA_NODE = 4;
/** Nothing is measured on a simulated GPU, and it has neither MIG nor MPS. */
const UNSUPPORTED = ["UtilizationRates", "PowerUsage", "Temperature", "MigMode", "MPSComputeRunningProcesses_v3"];

/** The GPUs, and what NVML answers about them. */
export function addGpus(tree: Tree, model: GpuModel, count: number): void {
  for (const node of [CONTROL_NODE, MEMORY_NODE]) tree.node(node);
  tree.file(DRIVER_VERSION_FILE, `${DRIVER_VERSION}\n`);
  const calls: Call[] = [
    { function: "nvmlInit_v2", given: [], result: SUCCESS },
    ...UNSUPPORTED.map((getter) => ({ function: `nvmlDeviceGet${getter}`, given: [], result: NOT_SUPPORTED })),
  ];
  for (const gpu of range(count)) {
    const address = `${gpu + 1}8:00.0`;
    const numaNode = Math.floor(gpu / GPUS_PER_NUMA_NODE);
    tree.pciFunction({ ...model, address, vendorId: NVIDIA_PCI_VENDOR, numaNode, driver: "nvidia" });
    tree.node(`/dev/nvidia${gpu}`);
    calls.push(...callsAbout(gpu, `0000:${address}`, model));
  }
  const answers: Answers = { libraries: { [NVML_LIBRARY]: calls }, nodes: {} };
  tree.file(ANSWERS_FILE, JSON.stringify(answers));
}

function callsAbout(gpu: number, address: string, { name, memoryMiB }: GpuModel): Call[] {
  const handle = gpu + 1;
  const get = (getter: string, subject: string | number, answer: Partial<Call>): Call => ({
    function: `nvmlDeviceGet${getter}`,
    given: [String(subject)],
    result: SUCCESS,
    ...answer,
  });
  const gives = (bytes: Buffer) => ({ wrote: { 1: contentsOf(bytes) } });

  const memory = Buffer.alloc(MEMORY_INFO.bytes);
  memory.writeBigUInt64LE(BigInt(memoryMiB * 2 ** 20), MEMORY_INFO.total);
  memory.writeBigUInt64LE(VALUE_NOT_AVAILABLE, MEMORY_INFO.used);
  const user = Buffer.alloc(PROCESS_INFO.bytes);
  user.writeBigUInt64LE(VALUE_NOT_AVAILABLE, PROCESS_INFO.usedMemory);
  const lists = { node: `/dev/nvidia${gpu}`, countAt: 1, recordsAt: 2, record: user.toString("latin1") };
  return [
    get("HandleByPciBusId_v2", address, gives(Buffer.of(handle))),
    get("Name", handle, gives(Buffer.from(name))),
    get("UUID", handle, gives(Buffer.from(`GPU-5100000${gpu}-0000-0000-0000-000000000000`))),
    get("MinorNumber", handle, gives(Buffer.of(gpu))),
    get("MemoryInfo_v2", handle, gives(memory)),
    get("ComputeRunningProcesses_v3", handle, { lists }),
  ];
}
