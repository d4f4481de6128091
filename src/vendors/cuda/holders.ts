import type { Host } from "../../host/host.js";
import { believedIfOpen, inOwnNamespace } from "../holder-pids.js";
import type { VendorHolder } from "../vendor.js";
import type { Gpu } from "./gpu.js";
import { isMpsServer } from "./mps.js";
import type { NvmlDevice } from "./nvml.js";

export async function gpuHolders(host: Host, gpu: Gpu, openers: number[]): Promise<VendorHolder[]> {
  // A partitioned GPU lists its processes only to root, whereas each instance lists its own to whoever may use it.
  const parts = gpu.instances?.map(({ nvml }) => nvml) ?? (gpu.nvml ? [gpu.nvml] : []);
  const lists = await Promise.all(parts.map((part) => processesOn(host, gpu, part, openers)));
  return lists.flat().filter(({ pid }, index, all) => pid === 0 || all.findIndex((one) => one.pid === pid) === index);
}

async function processesOn(host: Host, gpu: Gpu, part: NvmlDevice, openers: number[]): Promise<VendorHolder[]> {
  const [computing, clients] = await Promise.all([part.processes("Compute"), part.processes("MPSCompute")]);
  if (!computing && !gpu.blindSpot) host.warn(`NVML will not say who is using the GPU at ${gpu.pci}`);
  const direct = (computing ?? []).filter(({ pid }) => !clients?.some((client) => client.pid === pid));
  const local = (reported: VendorHolder[]) => asNumberedHere(host, gpu, reported, openers);
  // Before Volta the clients are not listed, so their server has to stand for them.
  return clients ? [...local(direct).filter((holder) => !isMpsServer(host, holder)), ...local(clients)] : local(direct);
}

function asNumberedHere(host: Host, gpu: Gpu, reported: VendorHolder[], openers: number[]): VendorHolder[] {
  // WSL2 also lists the desktop's processes, which never end, by their pids in another distribution.
  if (gpu.commonNode) return reported.filter(({ pid }) => openers.includes(pid));
  return gpu.proxied ? believedIfOpen(reported, openers) : inOwnNamespace(host, reported, openers);
}
