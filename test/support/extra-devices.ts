import { range } from "../../src/common/collections.js";
import type { TestHost } from "./host.js";
import { installation } from "./host.js";

export const NVML_STAND_IN = { LD_LIBRARY_PATH: installation };
export const ARIES_STAND_IN = { LD_PRELOAD: `${installation}/libaries.so` };
export const NODES_STAND_IN = { LD_PRELOAD: `${installation}/libdevice-nodes.so` };
export const FPGA_PLUGIN = `${installation}/examples/fpga-vendor.mjs`;

/** GPUs for the NVML stand-in, each with the audio function that a real card has. */
export function addGpus({ tree }: TestHost, count: number): void {
  tree.node("/dev/nvidiactl");
  for (const gpu of range(count)) {
    const card = { vendorId: 0x10de, deviceId: 0x2330, numaNode: 0 };
    tree.pciFunction({ ...card, address: `a${gpu}:00.0`, classCode: 0x030200, driver: "nvidia" });
    tree.pciFunction({ ...card, address: `a${gpu}:00.1`, classCode: 0x040300, driver: "snd_hda_intel" });
    tree.node(`/dev/nvidia${3 - gpu}`);
  }
}

/** What the NVML stand-in calls a GPU, or from 10 up, a MIG instance. */
export function uuidOf(place: number): string {
  return `${place < 10 ? "GPU" : "MIG"}-abcdef${String(place).padStart(2, "0")}-0000-0000-0000-000000000000`;
}

/** The cards of examples/fpga-vendor.mjs. */
export function addFpgas({ tree }: TestHost, count: number): void {
  for (const card of range(count)) {
    const pci = tree.pciFunction({ address: `b${card}:00.0`, vendorId: 0x1234, deviceId: 0xf9a0, classCode: 0x120000 });
    tree.attributes(tree.classDevice("fpga", `fpga${card}`, pci, `250:${card}`), { temperature: 41_500 });
    tree.node(`/dev/fpga${card}`);
  }
}
